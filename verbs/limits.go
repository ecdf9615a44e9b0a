package verbs

import "fmt"

// limit is a value that a caller gave, with the range that is allowed. Devices
// answer a bad one with a bare EINVAL, or silently cut it short.
type limit struct {
	name             string
	value, low, high int
}

func (l *limit) String() string { return fmt.Sprintf("%s is %d", l.name, l.value) }

func (l *limit) cure() string { return fmt.Sprintf("use %d to %d", l.low, l.high) }

// outOfRange returns the first limit that is broken, or nil.
func outOfRange(limits []limit) *limit {
	for i, l := range limits {
		if l.value < l.low || l.value > l.high {
			return &limits[i]
		}
	}
	return nil
}

func checkLimits(call string, limits ...limit) error {
	if broken := outOfRange(limits); broken != nil {
		return invalid(call, broken.String(), broken.cure())
	}
	return nil
}

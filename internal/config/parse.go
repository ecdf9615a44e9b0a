package config

import (
	"fmt"
	"math/big"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// clean drops the spaces and quotes that manifests and env files leave around a value.
func clean(s string) string {
	for {
		s = strings.TrimSpace(s)
		if len(s) < 2 || s[0] != s[len(s)-1] || s[0] != '"' && s[0] != '\'' {
			return s
		}
		s = s[1 : len(s)-1]
	}
}

// fold is clean for values in which neither case nor spaces matter.
func fold(s string) string { return strings.ToLower(strings.Join(strings.Fields(clean(s)), "")) }

func invalid(text, valid string) error { return fmt.Errorf("%q is not valid: want %s", text, valid) }

// parseInt reads decimal or 0x numbers. A leading zero does not mean octal.
func parseInt(text string) (int, bool) {
	digits, base := strings.ToLower(clean(text)), 10
	if rest, ok := strings.CutPrefix(digits, "0x"); ok {
		digits, base = rest, 16
	}
	n, err := strconv.ParseInt(digits, base, 0)
	return int(n), err == nil
}

func between(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, ok := parseInt(text)
		if !ok || n < least || n > most {
			return 0, invalid(text, fmt.Sprintf("a whole number from %d to %d", least, most))
		}
		return n, nil
	}
}

func hexadecimal(n int) string { return fmt.Sprintf("%#x", n) }

func parseGIDIndex(text string) (*int, error) {
	n, err := between(0, 255)(text)
	return &n, err
}

const sizeUnits = "kmgt"

var sizePattern = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) *(?:([` + sizeUnits + `])i?)?(?:b|bytes?)?$`)

// ParseSize reads a count of bytes, such as 4096, 0x1000, 64k, 64 KiB or 1.5MB.
// Every unit is a power of 1024.
func ParseSize(text string) (int, error) {
	if n, ok := parseInt(text); ok && n >= 0 {
		return n, nil
	}
	if m := sizePattern.FindStringSubmatch(strings.ToLower(clean(text))); m != nil {
		if n, ok := new(big.Rat).SetString(m[1]); ok {
			if m[2] != "" {
				n.Mul(n, big.NewRat(1024<<(10*strings.Index(sizeUnits, m[2])), 1))
			}
			if whole := new(big.Int).Quo(n.Num(), n.Denom()); whole.IsInt64() && (m[2] != "" || n.IsInt()) {
				return int(whole.Int64()), nil
			}
		}
	}
	return 0, invalid(text, "a size in bytes, such as 4096, 64k or 1.5MiB")
}

// parseCap reads 0 as one byte, in which nothing fits, because a zero option
// stands for the default.
func parseCap(text string) (int, error) {
	n, err := ParseSize(text)
	return max(n, 1), err
}

func formatSize(n int) string {
	unit := ""
	for i := 0; i < len(sizeUnits) && n%1024 == 0; i++ {
		n, unit = n/1024, strings.ToUpper(sizeUnits[i:i+1])+"iB"
	}
	return strconv.Itoa(n) + unit
}

// ParseBool reads true, yes, on or 1, and their opposites, in any case.
func ParseBool(text string) (bool, error) {
	switch fold(text) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, invalid(text, "true or false (also yes, no, on, off, 1, 0)")
}

var timeUnits = strings.NewReplacer(
	"seconds", "s", "second", "s", "secs", "s", "sec", "s",
	"minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"hours", "h", "hour", "h")

func parseDuration(text string) (time.Duration, error) {
	s := timeUnits.Replace(fold(text))
	if _, err := strconv.ParseFloat(s, 64); err == nil {
		s += "s"
	}
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return 0, invalid(text, "a time above zero, such as 30 (seconds), 500ms or 5m")
	}
	return d, nil
}

func parseLinks(text string) (string, error) {
	bad := invalid(text, "one or more of shm, rc and tcp, best first, such as shm,rc")
	var links []string
	for name := range strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`,;"'[]`, r)
	}) {
		if name != "shm" && name != "rc" && name != "tcp" {
			return "", bad
		}
		if !slices.Contains(links, name) {
			links = append(links, name)
		}
	}
	if len(links) == 0 {
		return "", bad
	}
	return strings.Join(links, ","), nil
}

// parseDevice keeps the name's case, which the kernel tells apart.
func parseDevice(text string) (string, error) {
	name, port, hasPort := strings.Cut(text, ":")
	name = strings.TrimSpace(name)
	n, err := between(1, 255)(port)
	switch {
	case name == "" || strings.ContainsAny(name, " ,") || hasPort && err != nil:
		return "", invalid(text, "one device and optionally its port, such as mlx5_0 or mlx5_0:1")
	case hasPort:
		return name + ":" + strconv.Itoa(n), nil
	}
	return name, nil
}

func parseHostPort(text string) (string, error) {
	host, port, splitErr := net.SplitHostPort(strings.TrimPrefix(fold(text), "tcp://"))
	n, err := between(1, 65535)(port)
	if splitErr != nil || err != nil || host == "" {
		return "", invalid(text, "rank 0's host and port, such as node0:7400 or [fd00::1]:7400")
	}
	return net.JoinHostPort(host, strconv.Itoa(n)), nil
}

func parseLogLevel(text string) (string, error) {
	switch level := fold(text); level {
	case "debug", "info", "warn", "error", "off":
		return level, nil
	case "warning":
		return "warn", nil
	case "none":
		return "off", nil
	}
	return "", invalid(text, "debug, info, warn, error or off")
}

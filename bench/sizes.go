package bench

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ibex-rdma/ibex/internal/config"
)

var (
	// A space belongs to the size in "64 KiB", and parts sizes in "8 64".
	unitGap  = regexp.MustCompile(`(\d)\s+([A-Za-z])`)
	rangeGap = regexp.MustCompile(`\s*(?:\.\.\.?|[-:–])\s*`)
)

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(",; \t\n", r) })
}

// ParseSizes reads a list such as "8,100,1k-1M", and returns it in rising order.
// A range doubles from its start, and leaves out sizes too small for a stamp.
func ParseSizes(text string) ([]int, error) {
	var sizes []int
	for _, item := range splitList(rangeGap.ReplaceAllString(unitGap.ReplaceAllString(text, "$1$2"), ":")) {
		from, to, isRange := strings.Cut(item, ":")
		if !isRange {
			to = from
		}
		first, firstErr := config.ParseSize(from)
		last, lastErr := config.ParseSize(to)
		switch {
		case firstErr != nil || lastErr != nil || first > last:
			return nil, fmt.Errorf("%q: want sizes such as 8,64k,1MiB, or a rising range such as 8-4M", text)
		case last < stampSize || last > maxFootprint:
			return nil, fmt.Errorf("%q: sizes go from %d bytes to %d MiB", text, stampSize, maxFootprint>>20)
		}
		for size := max(first, 1); size < last; size *= 2 {
			if size >= stampSize {
				sizes = append(sizes, size)
			}
		}
		sizes = append(sizes, last)
	}
	if len(sizes) == 0 {
		return nil, fmt.Errorf("%q: want at least one size, such as 64k", text)
	}
	slices.Sort(sizes)
	return slices.Compact(sizes), nil
}

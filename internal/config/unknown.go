package config

import (
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
)

// warned holds the unknown names that this process has already reported.
var warned sync.Map

// warnUnknown reports variables that look like settings and are not.
func warnUnknown(log *slog.Logger) {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		upper := strings.ToUpper(name)
		if !strings.HasPrefix(upper, "IBEX_") || strings.HasPrefix(name, "IBEX_TEST_") || clean(value) == "" {
			continue
		}
		nearest := slices.MinFunc(table, func(a, b setting) int {
			return editDistance(upper, a.name) - editDistance(upper, b.name)
		}).name
		if nearest == name {
			continue
		}
		if _, again := warned.LoadOrStore(name, true); !again {
			log.Warn("ignoring an unknown setting", "name", name, "nearest", nearest)
		}
	}
}

// editDistance is the Levenshtein distance between a and b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// sample is one measurement.
type sample struct {
	who, spec, unit string
	place           placement
	value           float64
}

// advantage is above 1 if a is the better figure.
func advantage(unit string, a, b float64) float64 {
	if strings.HasSuffix(unit, "/s") {
		return a / b
	}
	return b / a
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// printTable writes Markdown rows. The ratio is of medians, and its range comes
// from ibex's worst and best runs.
func printTable(w io.Writer, link string, specs []string, samples []sample) {
	fmt.Fprintf(w, "\n| %s | ibex | Best rival | Ratio | Range | Runs |\n|---|--:|---|--:|---|--:|\n", link)
	for _, spec := range specs {
		for _, place := range []placement{anywhere, near, far} {
			values, unit := map[string][]float64{}, ""
			for _, s := range samples {
				if s.spec == spec && s.place == place {
					values[s.who], unit = append(values[s.who], s.value), s.unit
				}
			}
			label := strings.TrimSuffix(fmt.Sprintf("`%s`, %s", spec, place), ", ")
			for _, who := range []string{ibex, ibexAlloc} {
				printRow(w, label+strings.TrimPrefix(who, ibex), unit, values[who], values)
			}
		}
	}
}

func printRow(w io.Writer, label, unit string, ours []float64, all map[string][]float64) {
	var rival string
	var best float64
	for _, who := range slices.Sorted(maps.Keys(all)) {
		if m := median(all[who]); !strings.HasPrefix(who, ibex) && (rival == "" || advantage(unit, m, best) > 1) {
			rival, best = who, m
		}
	}
	if ours == nil || rival == "" {
		return
	}
	low, high := advantage(unit, slices.Min(ours), best), advantage(unit, slices.Max(ours), best)
	fmt.Fprintf(w, "| %s | %s %s | %s (%s) | %s | %s to %s | %d |\n", label, rounded(median(ours), 3), unit, rounded(best, 3), rival,
		rounded(advantage(unit, median(ours), best), 2), rounded(min(low, high), 2), rounded(max(low, high), 2), len(ours))
}

// rounded keeps some significant digits, and uses no exponent.
func rounded(value float64, digits int) string {
	value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'g', digits, 64), 64)
	return strconv.FormatFloat(value, 'f', -1, 64)
}

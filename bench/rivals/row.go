package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// row sets ibex against the best rival. The ratio is of medians, and its range
// comes from ibex's worst and best runs.
type row struct {
	task

	detail           string // what tells it from the task's other rows, as ", near"
	unit, rival      string // rival is empty if none has a figure
	ours, best       float64
	ratio, low, high float64
	runs             int
}

func (r row) label() string { return r.Spec + r.detail }

func (t task) table() string {
	if t.Ranks == 2 {
		return t.Link
	}
	return fmt.Sprintf("%s, %d ranks", t.Link, t.Ranks)
}

func whoOf(s sample) string { return s.Who }

func valuesOf(samples []sample, who string) (values []float64) {
	for _, s := range samples {
		if s.Who == who {
			values = append(values, s.Value)
		}
	}
	return values
}

// summarize returns the rows, and notes on what they leave out. A placement has
// no row unless it was seen by every rival that finished in any: the best one
// might be the one that is missing.
func summarize(samples []sample) (rows []row, notes []string) {
	for _, t := range distinct(samples, func(s sample) task { return s.task }) {
		all := filter(samples, func(s sample) bool { return s.task == t })
		figures := filter(all, func(s sample) bool { return s.Failure == "" })
		rivals := filter(distinct(figures, whoOf), func(who string) bool { return !isOurs(who) })
		before := len(rows)
		for _, place := range []placement{anywhere, near, far} {
			here := filter(figures, func(s sample) bool { return s.Place == place })
			if slices.ContainsFunc(rivals, func(who string) bool { return valuesOf(here, who) == nil }) {
				continue
			}
			for _, who := range filter(distinct(here, whoOf), isOurs) {
				r := newRow(here, who, rivals)
				r.detail = strings.TrimSuffix(", "+string(place), ", ") + strings.TrimPrefix(who, ibex)
				rows = append(rows, r)
			}
		}
		if len(rows) == before {
			notes = append(notes, fmt.Sprintf("%s, `%s`: no figures that can be compared.", t.table(), t.Spec))
		}
		notes = append(notes, failures(all)...)
	}
	return rows, notes
}

// failures describes those among the samples of one task.
func failures(samples []sample) (notes []string) {
	failed := filter(samples, func(s sample) bool { return s.Failure != "" })
	for _, s := range distinct(failed, func(s sample) sample { return sample{task: s.task, Who: s.Who, Failure: s.Failure} }) {
		times := len(filter(failed, func(other sample) bool { return other.Who == s.Who && other.Failure == s.Failure }))
		notes = append(notes, fmt.Sprintf("%s, `%s`: %s %s in %d of %d runs.", s.table(), s.Spec, s.Who, s.Failure, times, len(valuesOf(samples, s.Who))))
	}
	return notes
}

func newRow(samples []sample, who string, rivals []string) row {
	ours := valuesOf(samples, who)
	r := row{task: samples[0].task, unit: samples[0].Unit, ours: median(ours), runs: len(ours)}
	for _, rival := range rivals {
		if m := median(valuesOf(samples, rival)); r.rival == "" || advantage(r.unit, m, r.best) > 1 {
			r.rival, r.best = rival, m
		}
	}
	a, b := advantage(r.unit, slices.Min(ours), r.best), advantage(r.unit, slices.Max(ours), r.best)
	r.ratio, r.low, r.high = advantage(r.unit, r.ours, r.best), min(a, b), max(a, b)
	return r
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

// rounded keeps some significant digits, and uses no exponent.
func rounded(value float64, digits int) string {
	value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'g', digits, 64), 64)
	return strconv.FormatFloat(value, 'f', -1, 64)
}

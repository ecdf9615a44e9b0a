package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

var presentations = map[string]func(io.Writer, []sample) error{"table": printTables, "worst": printWorst, "plot": plot}

func (r row) cells() []string {
	ours := rounded(r.ours, 3) + " " + r.unit
	if r.rival == "" {
		return []string{ours, "none", "-", "-"}
	}
	return []string{ours, fmt.Sprintf("%s (%s)", rounded(r.best, 3), r.rival), rounded(r.ratio, 2), rounded(r.low, 2) + " to " + rounded(r.high, 2)}
}

func printTables(w io.Writer, samples []sample) error {
	rows, notes := summarize(samples)
	for _, table := range distinct(rows, row.table) {
		fmt.Fprintf(w, "\n| %s | ibex | Best rival | Ratio | Range | Runs |\n|---|--:|---|--:|---|--:|\n", table)
		for _, r := range filter(rows, func(r row) bool { return r.table() == table }) {
			fmt.Fprintf(w, "| `%s`%s | %s | %d |\n", r.Spec, r.detail, strings.Join(r.cells(), " | "), r.runs)
		}
	}
	return printNotes(w, notes)
}

func printNotes(w io.Writer, notes []string) (err error) {
	if len(notes) > 0 {
		_, err = fmt.Fprintf(w, "\n- %s\n", strings.Join(notes, "\n- "))
	}
	return err
}

func printWorst(w io.Writer, samples []sample) error {
	rows, notes := summarize(samples)
	slices.SortStableFunc(rows, func(a, b row) int {
		if a.rival == "" || b.rival == "" {
			return cmp.Compare(b.rival, a.rival) // those without a ratio come last
		}
		return cmp.Compare(a.ratio, b.ratio)
	})
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "\nratio\tlink\tworkload\tibex\tbest rival")
	for _, r := range rows {
		cells := r.cells()
		fmt.Fprintf(columns, "%s\t%s\t%s\t%s\t%s\n", cells[2], r.table(), r.label(), cells[0], cells[1])
	}
	if err := columns.Flush(); err != nil {
		return err
	}
	slower := inversions(samples)
	if slower == nil {
		slower = []string{"No size is slower than a larger one."}
	}
	return printNotes(w, append(notes, slower...))
}

// noise is how much longer than a larger size a size may take.
const noise = 1.15

// inversions names the sizes at which ibex takes longer than at a larger one.
func inversions(samples []sample) (notes []string) {
	type series struct {
		table, workload string
		place           placement
	}
	type point struct {
		series
		spec         string
		bytes        int
		microseconds float64 // of one message
	}
	var points []point
	ours := filter(samples, func(s sample) bool { return s.Who == ibex && (s.Unit == "us" || s.Unit == "MB/s") })
	for _, key := range distinct(ours, func(s sample) sample { s.Value = 0; return s }) {
		value := median(valuesOf(filter(ours, func(s sample) bool { return s.task == key.task && s.Place == key.Place }), ibex))
		workload, arg, _ := strings.Cut(strings.Replace(key.Spec, "empty", "lat:0", 1), ":")
		bytes, _ := strconv.Atoi(arg)
		if key.Unit == "MB/s" {
			value = float64(bytes) / value
		}
		points = append(points, point{series{key.table(), workload, key.Place}, key.Spec, bytes, value})
	}
	for _, p := range points {
		quicker := filter(points, func(q point) bool {
			return q.series == p.series && q.bytes > p.bytes && q.microseconds*noise < p.microseconds
		})
		if len(quicker) > 0 {
			q := slices.MinFunc(quicker, func(a, b point) int { return cmp.Compare(a.microseconds, b.microseconds) })
			notes = append(notes, fmt.Sprintf("%s: `%s` takes %s us a message, and the larger `%s` only %s.",
				p.table, p.spec, rounded(p.microseconds, 3), q.spec, rounded(q.microseconds, 3)))
		}
	}
	return notes
}

package result

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"
)

// Limits say by how many percent a figure may get worse. Nil is no limit.
type Limits struct {
	// Typical limits mean and median latencies, bandwidths and rates.
	Typical *float64
	// Tail limits the 99th and 99.9th percentiles.
	Tail *float64
}

func (l Limits) of(m Metric) *float64 {
	if m.isTail() {
		return l.Tail
	}
	return l.Typical
}

func (m Metric) isTail() bool { return m == LatencyP99 || m == LatencyP999 }

// Compare prints the figures of two runs side by side. It fails if they have
// none in common, if one that has a limit is past it or has gone missing, or if
// the limits apply to none.
func Compare(w io.Writer, before, after *Run, limits Limits) error {
	fmt.Fprintf(w, "# old:  %s\n# new:  %s\n", before.summary(), after.summary())
	for _, difference := range differences(before, after) {
		fmt.Fprintln(w, "# note:", OneLine(difference))
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "test\tfigure\told\tnew\tchange")
	// A run may repeat a case. The first then pairs with the first, and so on.
	unpaired := map[Case][]Record{}
	for _, r := range after.Records {
		unpaired[r.Case] = append(unpaired[r.Case], r)
	}
	var common, limited, breaches int
	for _, old := range before.Records {
		var next Record
		if queue := unpaired[old.Case]; len(queue) > 0 {
			next, unpaired[old.Case] = queue[0], queue[1:]
		}
		for _, info := range metricsOf(old) {
			was, limit := old.Figures[info.metric], limits.of(info.metric)
			now, has := next.Figures[info.metric]
			if has {
				common++
			}
			if info.better == 0 && len(old.Figures) > 1 {
				continue
			}
			if has && limit != nil && info.better != 0 {
				limited++
			}
			shown, change, breach := "-", "missing", info.better != 0
			switch {
			case has && was == 0:
				shown, change, breach = figure(now), "-", false
			case has:
				percent := (now - was) / was * 100
				shown, change = figure(now), fmt.Sprintf("%+.1f%%", percent)
				breach = limit != nil && -info.better*percent > *limit
			case len(next.Figures) > 0 && info.metric.isTail():
				breach = false // it comes and goes with the number of samples
			}
			if breach && limit != nil {
				breaches++
				change += fmt.Sprintf("  FAIL (limit %g%%)", *limit)
			}
			fmt.Fprintf(table, "%s\t%s[%s]\t%s\t%s\t%s\n", OneLine(old.String()), info.name, info.unit, figure(was), shown, change)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if extra := len(slices.Concat(slices.Collect(maps.Values(unpaired))...)); extra > 0 {
		fmt.Fprintf(w, "# note: measurements only in the new run: %d\n", extra)
	}
	switch {
	case common == 0:
		return errors.New("the runs have no figure in common: compare runs of the same tests and sizes")
	case breaches > 0:
		return fmt.Errorf("figures that are past their limit or missing: %d", breaches)
	case limited == 0 && limits != Limits{}:
		return errors.New("no figure of both runs comes under a limit, so nothing was checked: percentiles need a latency test with enough samples")
	}
	return nil
}

func (r *Run) summary() string {
	text := fmt.Sprintf("%s on %s over %s, %s", r.Command, r.Host, r.Link, r.Started.Format(time.RFC3339))
	if r.Label != "" {
		text = r.Label + ": " + text
	}
	if r.Software {
		text += "; " + SoftwareWarning
	}
	return OneLine(text)
}

// differences lists what, besides the code under test, may explain a change.
func differences(before, after *Run) (list []string) {
	check := func(name, was, now string) {
		if was != now {
			list = append(list, fmt.Sprintf("%s differs: %q, then %q", name, was, now))
		}
	}
	check("link", before.Link, after.Link)
	check("path", before.Path, after.Path)
	names := slices.AppendSeq(slices.Collect(maps.Keys(before.Settings)), maps.Keys(after.Settings))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		check(name, before.Settings[name], after.Settings[name])
	}
	return list
}

// figure shows four significant digits or more, and never an exponent.
func figure(value float64) string {
	decimals := 0
	for limit := 1000.0; value != 0 && value < limit && decimals < 6; limit /= 10 {
		decimals++
	}
	return fmt.Sprintf("%.*f", decimals, value)
}

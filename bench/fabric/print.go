package fabric

import (
	"fmt"
	"slices"
	"text/tabwriter"

	"github.com/ibex-rdma/ibex/bench/result"
)

const stepFormat = "%4v  %-12s %5v %6v %12s %12s %12s  %s\n"

func (d *director) printSetup(steps int) {
	fmt.Fprintf(d.out, "# fabric:  %d ranks, %d steps of %v, messages of %d bytes over rc\n", len(d.lost), steps, d.Span, d.Size)
	if d.run.Software {
		fmt.Fprintln(d.out, "# note:   ", result.SoftwareWarning)
	}
	for _, note := range d.run.Notes {
		fmt.Fprintln(d.out, "# note:   ", note)
	}
	if steps > 0 {
		fmt.Fprintf(d.out, stepFormat, "rail", "step", "flows", "failed", "total[Gb/s]", "median[Gb/s]", "least[Gb/s]", "slowest flow")
	}
}

func (d *director) printStep(s step, records []result.Record) {
	if len(records) == 0 {
		return
	}
	gbits := func(value float64) string { return fmt.Sprintf("%.3f", value) }
	slowest := slices.MinFunc(records, bySpeed)
	fmt.Fprintf(d.out, stepFormat, s.rail, s.title, len(records), count(records, failed),
		gbits(total(records).Gbits()), gbits(quantile(records, 0.5)), gbits(slowest.Gbits()), result.OneLine(slowest.From+" > "+slowest.To))
}

func (d *director) printSuspects() {
	f := d.run.Fabric
	if len(f.Suspects) == 0 {
		fmt.Fprintln(d.out, "\nNo suspects: no port stands out from the others.")
		return
	}
	fmt.Fprintln(d.out, "\nSuspects, worst first:")
	table := tabwriter.NewWriter(d.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\thost/port\tshortfall\tretries\twhy")
	for i, s := range f.Suspects {
		p := f.Ports[slices.IndexFunc(f.Ports, func(p result.Port) bool { return p.Name == s.Port })]
		fmt.Fprintf(table, "%d.\t%s\t%.0f%%\t%d\t%s\n", i+1, result.OneLine(s.Port), s.Shortfall, p.Retries, result.OneLine(s.Reason))
	}
	table.Flush()
}

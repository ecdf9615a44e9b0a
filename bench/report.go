package bench

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/ibex-rdma/ibex/session"
)

// A Report presents a run as it goes. Only rank 0's is called.
type Report interface {
	// Setup comes first.
	Setup(Setup)
	// Results gives figures that belong together: one workload, or one size of a sweep.
	Results(...Result)
	// Wire comes last, if the link is rc.
	Wire(Wire)
	// Note says why something is missing.
	Note(string)
}

// Setup is what a run's figures were measured on.
type Setup struct {
	Ranks int
	Route session.Route  // from rank 0 to rank 1
	Links map[string]int // how many pairs use each link
	Alloc bool           // the buffers are from Session.Alloc
}

// Lines returns a report that writes "NAME:ARG value unit" for each figure to
// out, for programs to read, and everything else to notes.
func Lines(out, notes io.Writer) Report { return lines{commentary{notes}, out} }

type lines struct {
	commentary
	out io.Writer
}

func (l lines) Results(results ...Result) {
	for _, r := range results {
		fmt.Fprintf(l.out, "%s %.4g %s\n", r.Spec, r.Value, r.Unit)
	}
}

// Table returns a report with a row for each size of a [Sweep].
func Table(out io.Writer) Report { return &table{commentary: commentary{out}} }

type table struct {
	commentary
	headed bool
}

func (t *table) Results(row ...Result) {
	if !t.headed {
		t.headed = true
		fmt.Fprintf(t.w, "%10s", "bytes")
		for _, r := range row {
			fmt.Fprintf(t.w, " %15s", r.Spec.workload.name+"["+r.Unit+"]")
		}
		fmt.Fprintln(t.w)
	}
	fmt.Fprintf(t.w, "%10d", row[0].Spec.arg)
	for _, r := range row {
		fmt.Fprintf(t.w, " %15.3f", r.Value)
	}
	fmt.Fprintln(t.w)
}

// commentary writes all but the figures, on lines that start with "#".
type commentary struct{ w io.Writer }

func (c commentary) line(label, text string) {
	if text != "" {
		fmt.Fprintf(c.w, "# %-8s %s\n", label+":", strings.ReplaceAll(text, "\n", "; "))
	}
}

func (c commentary) Note(text string) { c.line("note", text) }

func (c commentary) Setup(s Setup) {
	c.line("link", s.Route.Link)
	c.line("why", s.Route.Reason)
	c.line("path", s.Route.Path)
	if s.Route.Software {
		c.Note("this device is software: its figures say nothing of an adapter's speed")
	}
	if s.Ranks > 2 {
		var pairs []string
		for _, link := range slices.Sorted(maps.Keys(s.Links)) {
			pairs = append(pairs, fmt.Sprintf("%d on %s", s.Links[link], link))
		}
		c.line("pairs", strings.Join(pairs, ", ")+"; all run at once, and the figures are the slowest pair's")
	}
	if s.Alloc {
		c.line("memory", "Session.Alloc")
	} else {
		c.line("memory", "plain Go slices")
	}
}

func (c commentary) Wire(w Wire) {
	c.line("payload", fmt.Sprintf("rank 0 sent %d bytes and received %d", w.BytesSent, w.BytesReceived))
	c.line("packets", formatChanges(w.Packets))
	c.line("retries", formatChanges(w.Retries))
}

func formatChanges(changes []Change) string {
	texts := make([]string, len(changes))
	for i, c := range changes {
		texts[i] = fmt.Sprintf("%s +%d", c.Counter, c.By)
	}
	return strings.Join(texts, ", ")
}

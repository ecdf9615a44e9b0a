package bench

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/session"
)

// A Report presents a run as it goes. Only rank 0's is called.
type Report interface {
	// Setup comes first.
	Setup(Setup)
	// Progress says what is about to be measured, after done of total steps.
	Progress(done, total int, what string)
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

func (lines) Progress(int, int, string) {}

func (l lines) Results(results ...Result) {
	for _, r := range results {
		fmt.Fprintf(l.out, "%s %.4g %s\n", r.Spec, r.Value, r.Unit)
	}
}

// Table returns a report with a row for each size of a [Sweep].
func Table(out io.Writer) Report {
	console := NewConsole(out)
	return &table{commentary: commentary{console}, Console: console}
}

type table struct {
	commentary
	*Console
	headed bool
}

func (t *table) Results(results ...Result) {
	head, row := fmt.Sprintf("%10s", "bytes"), fmt.Sprintf("%10d", results[0].Spec.arg)
	column := func(name string, figure float64) {
		head += fmt.Sprintf(" %13s", name)
		if figure == 0 {
			row += fmt.Sprintf(" %13s", "-")
		} else {
			row += fmt.Sprintf(" %13.3f", figure)
		}
	}
	for _, r := range results {
		column(r.Spec.workload.name+"["+r.Unit+"]", r.Value)
		if r.Record.Histogram != nil {
			column("p50[us]", r.Record.Figures[result.LatencyP50])
			column("p99[us]", r.Record.Figures[result.LatencyP99])
		}
	}
	if !t.headed {
		t.headed = true
		fmt.Fprintln(t.w, head)
	}
	fmt.Fprintln(t.w, row)
}

// commentary writes all but the figures, on lines that start with "#".
type commentary struct{ w io.Writer }

func (c commentary) line(label, text string) {
	if text != "" {
		fmt.Fprintf(c.w, "# %-8s %s\n", label+":", result.OneLine(text))
	}
}

func (c commentary) Note(text string) { c.line("note", text) }

func (c commentary) Setup(s Setup) {
	c.line("link", s.Route.Link)
	c.line("why", s.Route.Reason)
	c.line("path", s.Route.Path)
	if s.Route.Software {
		c.Note(result.SoftwareWarning)
	}
	if s.Ranks > 2 {
		c.line("pairs", s.pairs()+"; all run at once, and the figures are the slowest pair's")
	}
	c.line("memory", s.memory())
}

func (s Setup) pairs() string {
	var pairs []string
	for _, link := range slices.Sorted(maps.Keys(s.Links)) {
		pairs = append(pairs, fmt.Sprintf("%d on %s", s.Links[link], link))
	}
	return strings.Join(pairs, ", ")
}

func (s Setup) memory() string {
	if s.Alloc {
		return "Session.Alloc"
	}
	return "plain Go slices"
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

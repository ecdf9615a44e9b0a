package result

import (
	"bufio"
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

// WriteCSV writes a row for each record. Every run has the same columns.
func WriteCSV(w io.Writer, run *Run) error {
	header := []string{
		"label", "started", "host", "link", "software_device",
		"test", "size_bytes", "count", "from", "to", "operations", "elapsed_s",
	}
	for _, info := range metrics {
		header = append(header, string(info.metric))
	}
	rows := [][]string{append(header, "error")}
	for _, r := range run.Records {
		row := []string{
			textCell(run.Label), run.Started.Format(time.RFC3339), textCell(run.Host), textCell(run.Link), strconv.FormatBool(run.Software),
			textCell(r.Test), strconv.Itoa(r.Bytes), strconv.Itoa(r.Count), textCell(r.From), textCell(r.To),
			strconv.FormatInt(r.Operations, 10), decimal(r.Seconds),
		}
		for _, info := range metrics {
			cell := ""
			if value, has := r.Figures[info.metric]; has {
				cell = decimal(value)
			}
			row = append(row, cell)
		}
		rows = append(rows, append(row, textCell(r.Error)))
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// textCell keeps a spreadsheet from running text as a formula.
func textCell(text string) string {
	text = OneLine(text)
	if strings.IndexAny(strings.TrimSpace(text), "=+-@") == 0 {
		return "'" + text
	}
	return text
}

func decimal(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

// WriteGoBench writes Go's benchmark format, for benchstat. It leaves out the
// host and the label: benchstat would not compare runs in which they differ.
func WriteGoBench(w io.Writer, run *Run) error {
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "link: %s\nsoftware-device: %t\n", OneLine(run.Link), run.Software)
	for _, r := range run.Records {
		if len(r.Figures) == 0 {
			continue
		}
		fmt.Fprintf(out, "%s %d", r.goName(), max(r.Operations, 1))
		for _, info := range metricsOf(r) {
			fmt.Fprintf(out, " %.7g %s", r.Figures[info.metric]*info.goScale, info.goUnit)
		}
		fmt.Fprintln(out)
	}
	return out.Flush()
}

// goName ends in the size, as benchstat takes a last "-7" for a count of processors.
func (c Case) goName() string {
	word := strings.NewReplacer(" ", "_", "/", "_").Replace
	name := "BenchmarkIbex/test=" + word(OneLine(c.Test))
	if c.From != "" {
		name += "/from=" + word(OneLine(c.From))
	}
	if c.To != "" {
		name += "/to=" + word(OneLine(c.To))
	}
	if c.Count > 0 {
		name += "/count=" + strconv.Itoa(c.Count)
	}
	if c.Count > 0 && c.Bytes == 0 {
		return name
	}
	return name + "/bytes=" + strconv.Itoa(c.Bytes)
}

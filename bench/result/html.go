package result

import (
	_ "embed"
	"html/template"
	"io"
	"slices"
)

//go:embed report.html
var reportSource string

var reportTemplate = template.Must(template.New("report").Funcs(template.FuncMap{
	"figure": figure, "size": byteSize, "next": func(i int) int { return i + 1 },
}).Parse(reportSource))

// page is what report.html shows.
type page struct {
	*Run
	Warning    string
	Highlights []highlight
	Charts     []chart
	Matrices   []matrix
	Tables     []table
}

type highlight struct{ Value, Unit, What string }

// A table holds the records of one test.
type table struct {
	Test    string
	Columns []string
	Rows    [][]string
}

// A matrix holds the pairs of one rail: a row for each sender.
type matrix struct {
	Rail  int
	Ports []Port
	Rows  [][]cell
	Best  float64
}

type cell struct {
	Record
	// Shade runs from 0, for the best tenth of the range, to 9.
	Shade int
}

// WriteHTML writes a report that needs no script, network or other file.
func WriteHTML(w io.Writer, run *Run) error {
	p := page{Run: run, Warning: SoftwareWarning, Highlights: highlights(run.Records), Charts: charts(run.Records)}
	rest := slices.Clone(run.Records)
	if run.Fabric != nil {
		p.Highlights, p.Matrices = nil, matrices(run)
		rest = slices.DeleteFunc(rest, func(r Record) bool { return r.Test == PairTest && r.Error == "" })
	}
	for len(rest) > 0 {
		test := rest[0].Test
		p.Tables = append(p.Tables, newTable(slices.DeleteFunc(slices.Clone(rest), func(r Record) bool { return r.Test != test })))
		rest = slices.DeleteFunc(rest, func(r Record) bool { return r.Test == test })
	}
	return reportTemplate.Execute(w, p)
}

// highlights picks the best of each headline figure, within the first test that has it.
func highlights(records []Record) (list []highlight) {
	for _, h := range []struct {
		metric Metric
		what   string
	}{{Latency, "lowest latency"}, {Bandwidth, "highest bandwidth"}, {Rate, "highest rate"}} {
		info, _ := h.metric.info()
		var best Record
		for _, r := range records {
			if value, has := r.Figures[h.metric]; has && (best.Test == "" || r.Test == best.Test && info.better*(value-best.Figures[h.metric]) > 0) {
				best = r
			}
		}
		if best.Test != "" {
			list = append(list, highlight{figure(best.Figures[h.metric]), info.unit, h.what + ", at " + best.String()})
		}
	}
	return list
}

func newTable(records []Record) table {
	t := table{Test: records[0].Test, Rows: make([][]string, len(records))}
	column := func(name string, text func(Record) string) {
		if slices.ContainsFunc(records, func(r Record) bool { return text(r) != "" && text(r) != "0" }) {
			t.Columns = append(t.Columns, name)
			for i, r := range records {
				t.Rows[i] = append(t.Rows[i], text(r))
			}
		}
	}
	column("from", func(r Record) string { return r.From })
	column("to", func(r Record) string { return r.To })
	column("bytes", func(r Record) string { return byteSize(r.Bytes) })
	column("count", func(r Record) string { return decimal(float64(r.Count)) })
	for _, info := range metricsOf(records...) {
		name, divisor := info.name+" ["+info.unit+"]", 1.0
		if info.metric == Bandwidth && records[0].To != "" {
			name, divisor = "Gb/s", MBytesPerGbit // as in the matrix
		}
		column(name, func(r Record) string {
			if value, has := r.Figures[info.metric]; has {
				return figure(value / divisor)
			}
			return "–"
		})
	}
	column("error", func(r Record) string { return r.Error })
	return t
}

func matrices(run *Run) (all []matrix) {
	paths := map[[2]string]Record{}
	for _, r := range run.Records {
		if r.Test == PairTest {
			paths[[2]string{r.From, r.To}] = r
		}
	}
	for _, p := range run.Fabric.Ports {
		i := slices.IndexFunc(all, func(m matrix) bool { return m.Rail == p.Rail })
		if i < 0 {
			i, all = len(all), append(all, matrix{Rail: p.Rail})
		}
		all[i].Ports = append(all[i].Ports, p)
	}
	for i := range all {
		m := &all[i]
		for _, from := range m.Ports {
			row := make([]cell, len(m.Ports))
			for j, to := range m.Ports {
				row[j].Record = paths[[2]string{from.Name, to.Name}]
				m.Best = max(m.Best, row[j].Gbits())
			}
			m.Rows = append(m.Rows, row)
		}
		for _, row := range m.Rows {
			for j := range row {
				if gbits := row[j].Gbits(); gbits > 0 {
					row[j].Shade = min(9, int(10*(1-gbits/m.Best)))
				}
			}
		}
	}
	return all
}

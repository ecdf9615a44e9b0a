package perftest

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ibex-rdma/ibex/bench/result"
)

// Format chooses the columns and their units.
type Format struct {
	Stock bool // perftest's columns and no others
	Gbits bool // Gb/s instead of MiB/s
	CPU   bool // perftest's column of CPU use
}

// column is one figure of a row.
type column struct {
	heading  string
	key      string // in perftest's JSON
	decimals int
	value    func(Row) float64
}

func (c column) text(r Row) string { return strconv.FormatFloat(c.value(r), 'f', c.decimals, 64) }

const (
	bytesPerMiB  = 1 << 20
	bytesPerGbit = 125_000_000
)

func (f Format) columns(o Options) []column {
	columns := []column{
		{"#bytes", "MsgSize", 0, func(r Row) float64 { return float64(r.Size) }},
		{"#iterations", "n_iterations", 0, func(r Row) float64 { return float64(r.Iterations) }},
	}
	if o.Test.Latency {
		columns = append(columns, f.latencyColumns(o.Duration > 0)...)
	} else {
		columns = append(columns, f.bandwidthColumns()...)
	}
	if f.CPU || !f.Stock {
		columns = append(columns, column{"CPU_Util[%]", "CPU_util", 2, func(r Row) float64 { return r.Client.CPU }})
	}
	if !f.Stock {
		columns = append(columns, column{"server_CPU[%]", "server_CPU_util", 2, func(r Row) float64 { return r.Server.CPU }})
	}
	return columns
}

func (f Format) latencyColumns(timed bool) []column {
	of := func(heading, key string, figure func(*Latency) float64) column {
		return column{heading + "[usec]", key, 2, func(r Row) float64 { return figure(r.Client.Latency) }}
	}
	var (
		least   = of("t_min", "t_min", func(l *Latency) float64 { return l.Min })
		most    = of("t_max", "t_max", func(l *Latency) float64 { return l.Max })
		typical = of("t_typical", "t_typical", func(l *Latency) float64 { return l.Median })
		average = of("t_avg", "t_avg", func(l *Latency) float64 { return l.Average })
		stdev   = of("t_stdev", "t_stdev", func(l *Latency) float64 { return l.Stdev })
		p99     = of("99% percentile", "percentile_99", func(l *Latency) float64 { return l.P99 })
		p999    = of("99.9% percentile", "percentile_99.9", func(l *Latency) float64 { return l.P999 })
		p9999   = of("99.99% percentile", "percentile_99.99", func(l *Latency) float64 { return l.P9999 })
	)
	stock, extra := []column{least, most, typical, average, stdev, p99, p999}, []column{p9999}
	if timed {
		stock = []column{average, {"tps average", "tps_average", 2, Row.Rate}}
		extra = []column{least, most, typical, stdev, p99, p999, p9999}
	}
	return append(stock, pick(f.Stock, nil, extra)...)
}

func (f Format) bandwidthColumns() []column {
	unit, bytes := pick(f.Gbits, "[Gb/sec]", "[MiB/sec]"), pick[float64](f.Gbits, bytesPerGbit, bytesPerMiB)
	return []column{
		{"BW peak" + unit, "BW_peak", 2, func(r Row) float64 { return r.PeakRate() * float64(r.Size) / bytes }},
		{"BW average" + unit, "BW_average", 2, func(r Row) float64 { return r.Rate() * float64(r.Size) / bytes }},
		{"MsgRate[Mpps]", "MsgRate", 6, func(r Row) float64 { return r.Rate() / 1e6 }},
	}
}

// troubles returns the counters that rose at either end, and the datagrams
// lost. It reports whether both ends could read their counters.
func (r Row) troubles() (rose map[string]uint64, known bool) {
	rose = map[string]uint64{}
	for end, tally := range map[string]Tally{"client": r.Client, "server": r.Server} {
		for name, by := range tally.Errors {
			rose[end+"."+result.OneLine(name)] = by
		}
		if tally.Lost > 0 {
			rose[end+".lost_datagrams"] = uint64(tally.Lost)
		}
	}
	return rose, r.Client.Errors != nil && r.Server.Errors != nil
}

// troubleText is one word, so that a row still splits on white space.
func (r Row) troubleText() string {
	rose, known := r.troubles()
	if len(rose) == 0 {
		return pick(known, "none", "unknown")
	}
	var changes []string
	for _, name := range slices.Sorted(maps.Keys(rose)) {
		changes = append(changes, fmt.Sprintf("%s+%d", name, rose[name]))
	}
	return strings.Join(changes, ",")
}

package perftest

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/ibex-rdma/ibex/bench/result"
)

// StockJSON writes perftest's JSON file. Like perftest's, it holds the last row.
type StockJSON struct {
	Format

	Path string

	setup Setup
}

func (j *StockJSON) Setup(s Setup) { j.setup = s }

func (j *StockJSON) Row(r Row) error {
	info := map[string]any{"test": strings.ReplaceAll(j.setup.title(), " ", "_")}
	for _, item := range j.setup.settings() {
		info[item.key] = item.value
	}
	results := map[string]json.Number{}
	for _, c := range j.columns(j.setup.Options) {
		results[c.key] = json.Number(c.text(r))
	}
	text, err := json.MarshalIndent(struct {
		Info    map[string]any         `json:"test_info"`
		Results map[string]json.Number `json:"results"`
	}{info, results}, "", "  ")
	if err == nil {
		err = os.WriteFile(j.Path, append(text, '\n'), 0o666)
	}
	if err != nil {
		return fmt.Errorf("--out_json_file: %w", err)
	}
	return nil
}

// Recorder fills in a run, in the format that all of ib_bench saves.
type Recorder struct {
	Run *result.Run

	setup Setup
}

func (rec *Recorder) Setup(s Setup) {
	rec.setup = s
	run := rec.Run
	run.Link, run.Software = "verbs", s.Device.Software
	run.Path = fmt.Sprintf("%s port %d, MTU %d", s.Device.Name, s.Port.Number, s.MTU)
	run.Settings = map[string]string{"test": s.title()}
	for _, item := range append(s.settings(), s.ownSettings()...) {
		run.Settings[strings.ToLower(item.key)] = fmt.Sprint(item.value)
	}
}

func (rec *Recorder) Row(r Row) error {
	record := result.Record{
		Test: rec.setup.Test.String(), Bytes: r.Size,
		Figures: map[result.Metric]float64{result.CPU: r.Client.CPU},
	}
	record.Counters, _ = r.troubles()
	if rec.setup.Forever { // each interval is a case of its own
		record.Count = len(rec.Run.Records) + 1
	}
	figures := record.Figures
	if l := r.Client.Latency; l != nil {
		record.Operations = int64(r.Client.Operations * pick(rec.setup.Test.pingPong(), 2, 1))
		record.Seconds, record.Histogram = r.Client.Seconds, l.Histogram
		figures[result.Latency] = 1e6 * record.Seconds / float64(record.Operations)
		figures[result.LatencyMin], figures[result.LatencyMax], figures[result.LatencyStdev] = l.Min, l.Max, l.Stdev
		figures[result.LatencyP50], figures[result.LatencyP99], figures[result.LatencyP999] = l.Median, l.P99, l.P999
	} else {
		// With two directions, this is the time in which their summed rate does it all.
		record.Operations = int64(r.Client.Operations + r.Server.Operations)
		record.Seconds = float64(record.Operations) / r.Rate()
		figures[result.Rate], figures[result.Bandwidth] = r.Rate()/1e3, r.Rate()*float64(r.Size)/1e6
		if !rec.setup.NoPeak {
			figures[result.BandwidthPeak] = r.PeakRate() * float64(r.Size) / 1e6
		}
	}
	rec.Run.Records = append(rec.Run.Records, record)
	return nil
}

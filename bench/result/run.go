// Package result is what ib_bench saves: the record of a [Run], the formats it
// is written in, and the comparison of two runs.
//
// A command calls [Outputs.Check] before it measures, fills in a Run from
// [NewRun], and passes it to [Outputs.Save].
package result

import (
	"os"
	"strconv"
	"strings"
	"time"
)

// Version numbers the JSON format. Any new key or [Metric] raises it, and [Read]
// goes on opening every earlier one.
const Version = 1

// SoftwareWarning goes with the figures of an emulated device, in every format.
const SoftwareWarning = "this device is software: its figures say nothing of an adapter's speed"

// Run is one invocation of ib_bench.
type Run struct {
	Version int `json:"ib_bench_format"`
	// Command is the subcommand, such as "sweep" or "send_lat".
	Command string    `json:"command"`
	Label   string    `json:"label,omitempty"`
	Started time.Time `json:"started"`
	Host    string    `json:"host"`
	// Link is "shm", "rc" or "tcp", or "verbs" for a test that bypasses the transport.
	Link string `json:"link"`
	// Path describes the device, port and MTU.
	Path     string `json:"path,omitempty"`
	Software bool   `json:"software_device"`
	// Settings holds whatever else shaped the figures, by lower-case name.
	Settings map[string]string `json:"settings,omitempty"`
	Records  []Record          `json:"records"`
	// Counters says how far the device's counters rose over the run.
	Counters map[string]uint64 `json:"counter_changes,omitempty"`
	Fabric   *Fabric           `json:"fabric,omitempty"`
	Notes    []string          `json:"notes,omitempty"`
}

// NewRun starts the record of a command, here and now.
func NewRun(command string) *Run {
	host, _ := os.Hostname() // a run is worth saving without it
	return &Run{Version: Version, Command: command, Started: time.Now().UTC().Truncate(time.Second), Host: host}
}

// Case says what was measured. It pairs the records of two runs.
type Case struct {
	Test  string `json:"test"`
	Bytes int    `json:"size_bytes,omitempty"`
	// Count is the argument of a test that takes no size, or tells the repeats of one apart.
	Count int `json:"count,omitempty"`
	// From and To are names of a fabric's ports.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

func (c Case) String() string {
	name := c.Test
	if c.Bytes > 0 {
		name += ":" + strconv.Itoa(c.Bytes)
	}
	if c.Count > 0 {
		name += ":" + strconv.Itoa(c.Count)
	}
	if c.From != "" {
		name += " from " + c.From
	}
	if c.To != "" {
		name += " to " + c.To
	}
	return name
}

// Record is one measurement, with what its figures were computed from.
type Record struct {
	Case
	Figures map[Metric]float64 `json:"figures,omitempty"`
	// Operations were done in Seconds. An operation is a message one way, so a
	// ping-pong is two, or else a read, an atomic or a collective.
	Operations int64   `json:"operations"`
	Seconds    float64 `json:"elapsed_s"`
	// Batches are the times of equal batches, of which Seconds is the median.
	Batches []float64 `json:"batches_s,omitempty"`
	// Histogram is behind the percentiles, in rising order.
	Histogram []Bucket `json:"histogram,omitempty"`
	// Counters says how far the device's counters rose over this measurement.
	Counters map[string]uint64 `json:"counter_changes,omitempty"`
	// Error says why there are no figures.
	Error string `json:"error,omitempty"`
}

// Bucket counts the latencies above the previous bucket's limit, up to its own.
type Bucket struct {
	UpTo  float64 `json:"up_to_us"`
	Count int64   `json:"count"`
}

// PairTest names the records of a fabric's matrix: one port sending to one other.
const PairTest = "pair"

// Fabric is the verdict on a cluster. Its measurements are the run's records.
type Fabric struct {
	Ports []Port `json:"ports"`
	// Suspects has the worst first.
	Suspects []Suspect `json:"suspects,omitempty"`
}

// Port is one port of one rank.
type Port struct {
	// Name is unique in the run, such as "node7/mlx5_0:1".
	Name string `json:"name"`
	Rank int    `json:"rank"`
	// Rail is the port's place among its host's, from 0. Ports meet those of the same rail.
	Rail     int    `json:"rail"`
	Host     string `json:"host"`
	Device   string `json:"device"` // NAME:PORT
	Software bool   `json:"software_device"`
	// Retries is how far the port's retry counters rose, summed.
	Retries uint64 `json:"retries"`
	// Error says why the port could not be tested, or not to the end.
	Error string `json:"error,omitempty"`
}

// Suspect is a port that did worse than the others.
type Suspect struct {
	Port string `json:"port"`
	// Shortfall is 0 for a port as good as the best paths, and 100 for a dead one.
	Shortfall float64 `json:"shortfall_percent"`
	Reason    string  `json:"reason"`
}

// OneLine makes text from outside safe for a terminal or a line-based file.
func OneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return ' '
		}
		return r
	}, strings.ReplaceAll(text, "\n", "; "))
}

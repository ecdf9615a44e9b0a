package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Result is one figure.
type Result struct {
	Spec  Spec
	Value float64
	Unit  string
}

// A workload is a pattern of messages, and the figure that is made of it.
type workload struct {
	name, help string
	arg        argument
	footprint  func(arg int) int
	measure    measurer
	// figure converts the seconds that one round took into unit.
	figure func(arg int, seconds float64) float64
	unit   string
}

var workloads = []*workload{
	{
		name: "lat", help: "half the round trip of a blocking ping-pong",
		arg: bytesArgument(1), footprint: oneMessage, measure: repeated((*pair).latency),
		unit: "us", figure: func(_ int, s float64) float64 { return s / 2 * 1e6 },
	}, {
		name: "rate", help: "messages a second, in windows of non-blocking sends",
		arg: bytesArgument(minWindow), footprint: oneWindow, measure: repeated((*pair).stream),
		unit: "kmsg/s", figure: func(size int, s float64) float64 { return float64(window(size)) / s / 1e3 },
	}, {
		name: "bw", help: "the same traffic as rate, in bytes a second",
		arg: bytesArgument(minWindow), footprint: oneWindow, measure: repeated((*pair).stream),
		unit: "MB/s", figure: func(size int, s float64) float64 { return float64(oneWindow(size)) / s / 1e6 },
	}, {
		name: "match", help: "COUNT receives with distinct tags, matched in the opposite order",
		arg:       countArgument("COUNT", maxFootprint/stampSize),
		footprint: func(n int) int { return n * stampSize }, measure: repeated((*pair).match),
		unit: "kmsg/s", figure: func(n int, s float64) float64 { return float64(n) / s / 1e3 },
	}, {
		name: "threads", help: "COUNT goroutines in each rank, each in a ping-pong of its own",
		arg:       countArgument("COUNT", maxFootprint/goroutineStride),
		footprint: func(n int) int { return n * goroutineStride }, measure: repeated((*pair).goroutines),
		unit: "kmsg/s", figure: func(n int, s float64) float64 { return 2 * float64(n) / s / 1e3 },
	}, {
		name: "allreduce", help: "a sum of BYTES/8 float64s over all ranks",
		arg: bytesArgument(2), footprint: func(size int) int { return 2 * size }, measure: repeated((*pair).allreduce),
		unit: "us", figure: func(_ int, s float64) float64 { return s * 1e6 },
	}, {
		name: "overlap", help: "what Wait still takes after both ends have slept for SECONDS",
		arg: bytesArgument(1), footprint: oneMessage, measure: overlap,
		unit: "us", figure: func(_ int, s float64) float64 { return s * 1e6 },
	}, {
		name: "idle", help: "the share of a core that rank 0 uses while it waits for a message",
		arg:       countArgument("MILLISECONDS", int(maxDuration.Milliseconds())),
		footprint: func(int) int { return 0 }, measure: idle,
		unit: "%cpu", figure: func(ms int, s float64) float64 { return s / (float64(ms) / 1e3) * 100 },
	},
}

func oneMessage(size int) int { return size }

func oneWindow(size int) int { return window(size) * size }

func findWorkload(name string) *workload {
	if i := slices.IndexFunc(workloads, func(w *workload) bool { return w.name == name }); i >= 0 {
		return workloads[i]
	}
	return nil
}

func (w *workload) form() string { return w.name + ":" + w.arg.name }

func workloadForms() []string {
	forms := make([]string, len(workloads))
	for i, w := range workloads {
		forms[i] = w.form()
	}
	return forms
}

// WorkloadHelp describes the workloads, one to a line.
func WorkloadHelp() string {
	var b strings.Builder
	for _, w := range workloads {
		fmt.Fprintf(&b, "  %-18s %-7s %s\n", w.form(), w.unit, w.help)
	}
	return b.String()
}

func (s Spec) measure(ctx context.Context, p *pair, span time.Duration) (timing, error) {
	t, err := s.workload.measure(ctx, p, s.arg, span)
	if err != nil {
		return timing{}, fmt.Errorf("%s: %w", s, err)
	}
	return t, nil
}

func (s Spec) result(t timing) Result {
	return Result{s, s.workload.figure(s.arg, t.secondsPerRound()), s.workload.unit}
}

package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ibex-rdma/ibex/bench/result"
)

// Result is one figure, and the record that is saved of it.
type Result struct {
	Spec   Spec
	Value  float64
	Unit   string
	Record result.Record
}

// A workload is a pattern of messages, and the figure that is made of it.
type workload struct {
	name, help string
	arg        argument
	footprint  func(arg int) int
	perRank    bool // the footprint is needed for each rank of the job
	measure    measurer
	operations func(arg int) int // in one round
	metric     result.Metric
}

var workloads = []*workload{
	{
		name: "lat", help: "half the round trip of a blocking ping-pong",
		arg: bytesArgument(1), footprint: same, measure: repeated((*pair).latency),
		metric: result.Latency, operations: always(2),
	}, {
		name: "rate", help: "messages a second, in windows of non-blocking sends",
		arg: bytesArgument(minWindow), footprint: oneWindow, measure: repeated((*pair).stream),
		metric: result.Rate, operations: window,
	}, {
		name: "bw", help: "the same traffic as rate, in bytes a second",
		arg: bytesArgument(minWindow), footprint: oneWindow, measure: repeated((*pair).stream),
		metric: result.Bandwidth, operations: window,
	}, {
		name: "bibw", help: "bw in both directions at once, summed",
		arg:       bytesArgument(2 * minWindow),
		footprint: func(size int) int { return 2 * oneWindow(size) }, measure: repeated((*pair).exchange),
		metric: result.Bandwidth, operations: func(size int) int { return 2 * window(size) },
	}, {
		name: "match", help: "COUNT receives with distinct tags, matched in the opposite order",
		arg:       countArgument("COUNT", maxFootprint/stampSize),
		footprint: func(n int) int { return n * stampSize }, measure: repeated((*pair).match),
		metric: result.Rate, operations: same,
	}, {
		name: "threads", help: "COUNT goroutines in each rank, each in a ping-pong of its own",
		arg:       countArgument("COUNT", maxFootprint/goroutineStride),
		footprint: func(n int) int { return n * goroutineStride }, measure: repeated((*pair).goroutines),
		metric: result.Rate, operations: twice,
	}, {
		name: "allreduce", help: "a sum of BYTES/8 float64s over all ranks",
		arg: bytesArgument(2), footprint: twice, measure: repeated((*pair).allreduce),
		metric: result.Latency, operations: always(1),
	}, {
		name: "bcast", help: "BYTES from rank 0 to all ranks",
		arg: bytesArgument(1), footprint: same, measure: repeated((*pair).bcast),
		metric: result.Latency, operations: always(1),
	}, {
		name: "allgather", help: "the same BYTES from each rank to all ranks",
		arg: bytesArgument(4), footprint: twice, perRank: true, measure: repeated((*pair).allgather),
		metric: result.Latency, operations: always(1),
	}, {
		name: "alltoall", help: "BYTES of its own from each rank to each rank",
		arg: bytesArgument(4), footprint: twice, perRank: true, measure: repeated((*pair).alltoall),
		metric: result.Latency, operations: always(1),
	}, {
		name: "barrier", help: "a barrier of all ranks",
		footprint: always(0), measure: repeated((*pair).barrier),
		metric: result.Latency, operations: always(1),
	}, {
		name: "overlap", help: "what Wait still takes after both ends have slept for SECONDS",
		arg: bytesArgument(1), footprint: same, measure: overlap,
		metric: result.Latency, operations: always(1),
	}, {
		name: "idle", help: "the share of a core that rank 0 uses while it waits for a message",
		arg:       countArgument("MILLISECONDS", int(maxDuration.Milliseconds())),
		footprint: always(0), measure: idle,
		metric: result.CPU, operations: always(1),
	},
}

func always(n int) func(int) int { return func(int) int { return n } }

func twice(n int) int { return 2 * n }

func same(n int) int { return n }

func oneWindow(size int) int { return window(size) * size }

func findWorkload(name string) *workload {
	if i := slices.IndexFunc(workloads, func(w *workload) bool { return w.name == name }); i >= 0 {
		return workloads[i]
	}
	return nil
}

func (w *workload) form() string { return strings.TrimSuffix(w.name+":"+w.arg.name, ":") }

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
		fmt.Fprintf(&b, "  %-18s %-7s %s\n", w.form(), w.metric.Unit(), w.help)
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
	w := s.workload
	r := result.Record{
		Case:       result.Case{Test: w.name, Count: s.arg},
		Operations: int64(w.operations(s.arg)) * int64(t.rounds), Seconds: t.took.Seconds(),
	}
	if w.arg.name == bytesName {
		r.Bytes, r.Count = s.arg, 0
	}
	for _, took := range t.batches {
		r.Batches = append(r.Batches, took.Seconds())
	}
	value := r.Derive(w.metric)
	return Result{s, value, w.metric.Unit(), r}
}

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
	collective bool // it needs no pairs, so the job may have an odd number of ranks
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
		arg: tagCount, footprint: stamps, measure: repeated((*pair).match),
		metric: result.Rate, operations: same,
	}, {
		name: "threads", help: "COUNT goroutines in each rank, each in a ping-pong of its own",
		arg:       countArgument("COUNT", maxFootprint/goroutineStride),
		footprint: func(n int) int { return n * goroutineStride }, measure: repeated((*pair).goroutines),
		metric: result.Rate, operations: twice,
	}, {
		name: "overlap", help: "what Wait still takes after both ends have slept for SECONDS",
		arg: bytesArgument(1), footprint: same, measure: overlap(time.Sleep),
		metric: result.Latency, operations: always(1),
	}, {
		name: "computing", help: "overlap, with both ends computing instead",
		arg: bytesArgument(1), footprint: same, measure: overlap(compute),
		metric: result.Latency, operations: always(1),
	}, {
		name: "idle", help: "the share of a core that rank 0 uses while it waits for a message",
		arg: milliseconds, footprint: always(0), measure: idle,
		metric: result.CPU, operations: always(1),
	}, {
		name: "wake", help: "lat:8 after both ends have had nothing to do for that long",
		arg: milliseconds, footprint: always(stampSize), measure: wake,
		metric: result.Latency, operations: always(2),
	}, {
		name: "empty", help: "lat with messages of no bytes",
		footprint: always(0), measure: repeated((*pair).empty),
		metric: result.Latency, operations: always(2),
	}, {
		name: "unexpected", help: "match, with the messages arriving first",
		arg: tagCount, footprint: stamps, measure: repeated((*pair).unexpected),
		metric: result.Rate, operations: same,
	},
	likeLat("busy", "while other goroutines keep every core busy", busy),
	likeLat("fresh", "with a newly allocated buffer for each send", repeated((*pair).fresh)),
	likeLat("ssend", "with SendSync", repeated((*pair).synchronous)),
	likeLat("probe", "with a Probe before each Recv", repeated((*pair).probing)),
	likeRate("wildcard", "with receives from any source and of any tag", repeated((*pair).wildcard)),
	likeRate("persistent", "with persistent requests and StartAll", persistent),
	completedBy("Wait", waitEach), completedBy("WaitAny", waitAny), completedBy("WaitSome", waitSome),
	completedBy("Test", testEach), completedBy("TestAll", testAll),
	completedBy("TestAny", testAny), completedBy("TestSome", testSome),
	completedBy("Peek", peekEach),
	remote("get", "a Get from the peer's window", bytesArgument(1), get),
	remote("put", "a Put to the peer's window", bytesArgument(1), put),
	remote("fetchadd", "a FetchAndAdd in the peer's window", argument{}, fetchAndAdd),
	remote("cas", "a CompareAndSwap in the peer's window", argument{}, compareAndSwap),
	ofVector("allreduce", "a sum of BYTES/8 float64s over all ranks", (*pair).allreduce),
	ofVector("iallreduce", "allreduce, by Iallreduce and Wait", (*pair).iallreduce),
	ofVector("reduce", "that sum, for rank 0 alone", (*pair).reduce),
	ofAll("bcast", "BYTES from rank 0 to all ranks", bytesArgument(1), same, (*pair).bcast),
	ofBlocks("reducescatter", "a sum of which each rank gets BYTES", (*pair).reduceScatter),
	ofBlocks("gather", "BYTES from each rank to rank 0", (*pair).gatherBlocks),
	ofBlocks("scatter", "BYTES of its own from rank 0 to each rank", (*pair).scatter),
	ofBlocks("allgather", "the same BYTES from each rank to all ranks", (*pair).allgather),
	ofBlocks("alltoall", "BYTES of its own from each rank to each rank", (*pair).alltoall),
	ofBlocks("alltoallv", "alltoall, with a count for each rank", (*pair).alltoallv),
	ofNothing("barrier", "a barrier of all ranks", (*pair).barrier),
	ofNothing("dup", "Dup, a barrier on the new communicator, and Free", (*pair).dup),
	ofNothing("split", "the same with a Split that reverses the ranks", (*pair).split),
	ofNothing("init", "Init of another session, a barrier in it, and Finalize", (*pair).newSession),
}

var (
	milliseconds = countArgument("MILLISECONDS", int(maxDuration.Milliseconds()))
	tagCount     = countArgument("COUNT", maxFootprint/stampSize)
)

func likeLat(name, how string, measure measurer) *workload {
	return &workload{
		name: name, help: "lat " + how, arg: bytesArgument(1), footprint: same, measure: measure,
		metric: result.Latency, operations: always(2),
	}
}

func likeRate(name, how string, measure measurer) *workload {
	return &workload{
		name: name, help: "rate " + how, arg: bytesArgument(minWindow), footprint: oneWindow, measure: measure,
		metric: result.Rate, operations: window,
	}
}

func completedBy(call string, complete completer) *workload {
	return likeRate(strings.ToLower(call), "waiting by "+call,
		repeated(func(p *pair, size int) loop { return p.streamFrom(p.peer, 0, size, complete) }))
}

func remote(name, help string, arg argument, prepare func(target) loop) *workload {
	return &workload{
		name: name, help: help, arg: arg, footprint: same, measure: inWindow(prepare),
		metric: result.Latency, operations: always(1),
	}
}

func ofAll(name, help string, arg argument, footprint func(int) int, prepare func(*pair, int) loop) *workload {
	return &workload{
		name: name, help: help, arg: arg, footprint: footprint, collective: true, measure: repeated(prepare),
		metric: result.Latency, operations: always(1),
	}
}

func ofNothing(name, help string, prepare func(*pair, int) loop) *workload {
	return ofAll(name, help, argument{}, always(0), prepare)
}

func ofVector(name, help string, prepare func(*pair, int) loop) *workload {
	return ofAll(name, help, bytesArgument(2), twice, prepare)
}

func ofBlocks(name, help string, prepare func(*pair, int) loop) *workload {
	w := ofAll(name, help, bytesArgument(4), twice, prepare)
	w.perRank = true
	return w
}

func stamps(n int) int { return n * stampSize }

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
		fmt.Fprintf(&b, "  %-19s %-7s %s\n", w.form(), w.metric.Unit(), w.help)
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
		Test: w.name, Count: s.arg,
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

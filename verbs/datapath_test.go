package verbs_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/verbs"
)

// roundTrip returns a function that moves a chain of messages and polls their
// completions, using each way of giving data.
func roundTrip(r *rig, length int, shared bool) func() {
	var config verbs.QPConfig
	if shared {
		config.SRQ = must(r.pd.CreateSRQ(verbs.SRQConfig{MaxWR: length}))
	}
	a, b := r.connect(r.end(verbs.QPConfig{SignalAll: true}), r.end(config))
	postRecv := b.PostRecv
	if shared {
		postRecv = config.SRQ.PostRecv
	}
	memory := r.buffer(16)
	kinds := []verbs.SendWR{{SGE: memory.part(0, 8)}, {Inline: []byte("inline")}, {SGE: memory.part(0, 4), More: []verbs.SGE{memory.part(4, 8)}}}
	sends, recvs := make([]verbs.SendWR, length), make([]verbs.RecvWR, length)
	return func() {
		for i := range length {
			sends[i], recvs[i].SGE = kinds[i%len(kinds)], memory.part(8, 16)
		}
		must(postRecv(recvs))
		must(a.PostSend(sends))
		var completions [16]verbs.Completion // on the stack
		for _, cq := range []*verbs.CQ{a.cq, b.cq} {
			for left := length; left > 0 && r.ctx.Err() == nil; {
				for _, completion := range completions[:must(cq.Poll(completions[:]))] {
					left = must(left-1, completion.Err())
				}
			}
		}
	}
}

func TestDataPathDoesNotAllocate(t *testing.T) {
	r := newRig(t)
	for _, shared := range []bool{false, true} {
		require.Zero(t, testing.AllocsPerRun(20, roundTrip(r, 6, shared)))
	}

	a, _ := r.pair()
	write := []verbs.SendWR{{Opcode: verbs.OpWrite, Flags: verbs.SendSignaled, Remote: r.buffer(1).at(0)}}
	require.Zero(t, testing.AllocsPerRun(20, func() {
		must(0, a.cq.Arm())
		must(a.PostSend(write))
		for ok := false; !ok && r.ctx.Err() == nil; {
			var err error
			_, ok, err = a.channel.TryEvent()
			must(0, err)
		}
		_, _, err := r.device.TryAsyncEvent()
		must(0, err)
	}), "arming and taking events")
	require.NoError(t, r.ctx.Err())
}

func BenchmarkPollEmpty(b *testing.B) {
	cq := newRig(b).end(verbs.QPConfig{}).cq
	completions := make([]verbs.Completion, 16)
	b.ReportAllocs()
	for b.Loop() {
		must(cq.Poll(completions))
	}
}

func BenchmarkChain(b *testing.B) {
	for _, length := range []int{1, 32} {
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			trip := roundTrip(newRig(b), length, true)
			b.ReportAllocs()
			for b.Loop() {
				trip()
			}
		})
	}
}

package verbs_test

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/verbs"
)

func TestSendWriteAndReadAroundTheMTU(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	mtu := r.port.ActiveMTU.Bytes()
	for _, size := range []int{0, 1, mtu - 1, mtu, mtu + 1, 1 << 17} {
		// The last byte of each target shows that nothing more was written.
		source, received, written, read := r.buffer(size+1), r.buffer(size+1), r.buffer(size+1), r.buffer(size+1)
		want := func(target buffer) []byte { return append(slices.Clone(source.bytes[:size]), target.bytes[size]) }
		wantReceived, wantWritten, wantRead := want(received), want(written), want(read)

		b.recv(verbs.RecvWR{ID: 4, SGE: received.all()})
		a.send(
			verbs.SendWR{ID: 1, Opcode: verbs.OpSend, SGE: source.part(0, size)},
			verbs.SendWR{ID: 2, Opcode: verbs.OpWrite, SGE: source.part(0, size), Remote: written.at(0)},
			verbs.SendWR{ID: 3, Opcode: verbs.OpRead, SGE: read.part(0, size), Remote: source.at(0)},
		)
		a.expect(1, verbs.CompletedSend)
		a.expect(2, verbs.CompletedWrite)
		a.expect(3, verbs.CompletedRead)
		arrival := b.expect(4, verbs.CompletedRecv)
		require.EqualValues(t, size, arrival.Bytes)
		require.Zero(t, arrival.Flags&verbs.CompletionHasImm)
		require.Equal(t, wantReceived, received.bytes)
		require.Equal(t, wantWritten, written.bytes)
		require.Equal(t, wantRead, read.bytes)
	}
}

func TestImmediateData(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	source, received, written := r.buffer(100), r.buffer(100), r.buffer(100)
	b.recv(verbs.RecvWR{ID: 1, SGE: received.all()}, verbs.RecvWR{ID: 2})
	a.send(
		verbs.SendWR{Opcode: verbs.OpSendImm, Imm: 0x01020304, SGE: source.all()},
		verbs.SendWR{Opcode: verbs.OpWriteImm, Imm: 0xa0b0c0d0, SGE: source.all(), Remote: written.at(0)},
	)
	send, write := b.expect(1, verbs.CompletedRecv), b.expect(2, verbs.CompletedRecvWriteImm)
	require.Equal(t, []uint32{0x01020304, 0xa0b0c0d0, 100, 100}, []uint32{send.Imm, write.Imm, send.Bytes, write.Bytes})
	require.NotZero(t, send.Flags&write.Flags&verbs.CompletionHasImm)
	require.Equal(t, source.bytes, received.bytes)
	require.Equal(t, source.bytes, written.bytes)
}

func TestInlineDataIsFreeOnReturn(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	size := a.Caps().MaxInline
	require.GreaterOrEqual(t, size, testCaps.MaxInline)
	want, received, written := r.buffer(size).bytes, r.buffer(size), r.buffer(size)

	// With no receive posted yet, both requests are still queued when data changes.
	data := slices.Clone(want)
	a.send(verbs.SendWR{ID: 1, Inline: data}, verbs.SendWR{ID: 2, Opcode: verbs.OpWrite, Inline: data, Remote: written.at(0)})
	clear(data)
	b.recv(verbs.RecvWR{ID: 3, SGE: received.all()})
	a.expect(1, verbs.CompletedSend)
	a.expect(2, verbs.CompletedWrite)
	b.expect(3, verbs.CompletedRecv)
	require.Equal(t, want, received.bytes)
	require.Equal(t, want, written.bytes)
}

func TestInlineWishIsHalvedUntilGranted(t *testing.T) {
	qp := newRig(t).end(verbs.QPConfig{Caps: verbs.QPCaps{MaxSendWR: 1, MaxRecvWR: 1, MaxInline: 1 << 20}})
	require.Equal(t, 512, qp.Caps().MaxInline) // rxe's limit
}

func TestGatherAndScatterSkipEmptyElements(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	source, target := r.buffer(30), r.buffer(30)
	// Posted as they are, these would be more elements than the queues take.
	empty := make([]verbs.SGE, 100)
	b.recv(verbs.RecvWR{ID: 1, SGE: target.part(15, 30), More: slices.Concat(empty, []verbs.SGE{target.part(0, 15)})})
	a.send(verbs.SendWR{More: slices.Concat(empty, []verbs.SGE{source.part(20, 30), source.all().Slice(0, 20)})})
	b.expect(1, verbs.CompletedRecv)
	require.Equal(t, slices.Concat(source.bytes[20:], source.bytes[:20]), slices.Concat(target.bytes[15:], target.bytes[:15]))
}

func TestFencedSendCarriesWhatWasRead(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	source, relay, target := r.buffer(1<<16), r.buffer(1<<16), r.buffer(1<<16)
	b.recv(verbs.RecvWR{ID: 1, SGE: target.all()})
	a.send(
		verbs.SendWR{Opcode: verbs.OpRead, SGE: relay.all(), Remote: source.at(0)},
		verbs.SendWR{Flags: verbs.SendFence, SGE: relay.all()},
	)
	b.expect(1, verbs.CompletedRecv)
	require.Equal(t, source.bytes, target.bytes)
}

func TestAtomics(t *testing.T) {
	r := newRig(t)
	a, _ := r.pair()
	word, old := r.buffer(16), r.buffer(8)
	binary.NativeEndian.PutUint64(word.bytes[8:], 40)
	for _, step := range []struct {
		request       verbs.SendWR
		completed     verbs.CompletionOpcode
		before, after uint64
	}{
		{verbs.SendWR{Opcode: verbs.OpFetchAdd, CompareAdd: 2}, verbs.CompletedFetchAdd, 40, 42},
		{verbs.SendWR{Opcode: verbs.OpCompareSwap, CompareAdd: 41, Swap: 7}, verbs.CompletedCompareSwap, 42, 42},
		{verbs.SendWR{Opcode: verbs.OpCompareSwap, CompareAdd: 42, Swap: 1 << 40}, verbs.CompletedCompareSwap, 42, 1 << 40},
	} {
		step.request.SGE, step.request.Remote = old.all(), word.at(0).Add(8)
		a.send(step.request)
		a.expect(0, step.completed)
		require.Equal(t, step.before, binary.NativeEndian.Uint64(old.bytes))
		require.Equal(t, step.after, binary.NativeEndian.Uint64(word.bytes[8:]))
	}
}

func TestOnlySignalledSendsComplete(t *testing.T) {
	r := newRig(t)
	a, b := r.connect(r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{SignalAll: true}))
	write := verbs.SendWR{ID: 1, Opcode: verbs.OpWrite, Remote: r.buffer(1).at(0)}
	must(a.PostSend([]verbs.SendWR{write}))
	must(b.PostSend([]verbs.SendWR{write}))
	write.ID = 2
	a.send(write)
	a.expect(2, verbs.CompletedWrite)
	b.expect(1, verbs.CompletedWrite)
}

func TestSharedReceiveQueue(t *testing.T) {
	r := newRig(t)
	srq := must(r.pd.CreateSRQ(verbs.SRQConfig{MaxWR: 4}))
	require.GreaterOrEqual(t, srq.Caps().MaxWR, 4)
	targets := []buffer{r.buffer(64), r.buffer(64)}
	require.Equal(t, 2, must(srq.PostRecv([]verbs.RecvWR{{ID: 0, SGE: targets[0].all()}, {ID: 1, SGE: targets[1].all()}})))
	require.NoError(t, srq.SetLimit(1))

	for i, target := range targets {
		a, b := r.connect(r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{SRQ: srq}))
		source := r.buffer(64)
		a.send(verbs.SendWR{SGE: source.all()})
		b.expect(verbs.WRID(i), verbs.CompletedRecv)
		require.Equal(t, source.bytes, target.bytes)
		requireError(t, second(b.PostRecv([]verbs.RecvWR{{}})), syscall.EINVAL, "post to its SRQ")
	}
	require.Equal(t, verbs.AsyncEvent{Type: verbs.EventSRQLimitReached, SRQ: srq.ID()}, must(r.device.WaitAsyncEvent(r.ctx)))
}

func TestDatagrams(t *testing.T) {
	r := newRig(t)
	a, b := r.connect(r.end(verbs.QPConfig{Type: verbs.UD}), r.end(verbs.QPConfig{Type: verbs.UD}))
	ah := must(r.pd.CreateAH(r.path))
	source, target := r.buffer(1000), r.buffer(verbs.GRHSize+1000)
	b.recv(verbs.RecvWR{ID: 1, SGE: target.all()})

	wrongKey := &verbs.Destination{AH: ah, QPN: b.Number(), QKey: testQKey + 1}
	to := &verbs.Destination{AH: ah, QPN: b.Number(), QKey: testQKey}
	a.send(verbs.SendWR{ID: 2, Inline: []byte("dropped"), To: wrongKey}, verbs.SendWR{ID: 3, Opcode: verbs.OpSendImm, Imm: 9, SGE: source.all(), To: to})
	a.expect(2, verbs.CompletedSend)
	a.expect(3, verbs.CompletedSend)
	arrival := b.expect(1, verbs.CompletedRecv)
	require.Equal(t, a.Number(), arrival.SourceQPN)
	require.Equal(t, verbs.CompletionHasGRH|verbs.CompletionHasImm, arrival.Flags&(verbs.CompletionHasGRH|verbs.CompletionHasImm))
	require.Equal(t, []uint32{9, verbs.GRHSize + 1000}, []uint32{arrival.Imm, arrival.Bytes})
	require.Equal(t, source.bytes, target.bytes[verbs.GRHSize:])

	foreign := &verbs.Destination{AH: must(must(r.device.AllocPD()).CreateAH(r.path))}
	requireError(t, second(a.PostSend([]verbs.SendWR{{}})), syscall.EINVAL, "set To")
	requireError(t, second(a.PostSend([]verbs.SendWR{{To: foreign}})), syscall.EINVAL, "the QP's PD")
	requireError(t, second(a.PostSend([]verbs.SendWR{{Opcode: verbs.OpWrite, To: to}})), syscall.EINVAL, "use an RC QP")
	require.NoError(t, ah.Close())
	requireError(t, second(a.PostSend([]verbs.SendWR{{To: to}})), verbs.ErrClosed, "address handle")
}

func TestErrorStateFlushesAndResetRevives(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	require.Equal(t, verbs.StateRTS, must(b.State()))
	b.recv(verbs.RecvWR{ID: 1})
	require.NoError(t, b.ToError())
	require.Equal(t, verbs.StateError, must(b.State()))
	flushed := b.next()
	require.EqualValues(t, 1, flushed.ID)
	requireError(t, flushed.Err(), verbs.StatusFlushed, fmt.Sprint("QP ", b.Number()))
	b.send(verbs.SendWR{ID: 2})
	require.EqualValues(t, 2, b.next().ID)

	require.NoError(t, a.ToReset())
	require.NoError(t, b.ToReset())
	requireError(t, second(a.PostSend([]verbs.SendWR{{}})), syscall.EINVAL, "ToRTS")
	r.connect(a, b)
	target := r.buffer(5)
	b.recv(verbs.RecvWR{ID: 3, SGE: target.all()})
	a.send(verbs.SendWR{Inline: []byte("again")})
	b.expect(3, verbs.CompletedRecv)
	require.Equal(t, "again", string(target.bytes))
}

func TestPeerCannotWriteWithoutTheRight(t *testing.T) {
	r := newRig(t)
	readOnly, closed := make([]byte, 8), make([]byte, 8)
	readOnlyMR := must(r.pd.RegisterMemory(readOnly, verbs.AccessRemoteRead|verbs.AccessRelaxedOrdering))
	closedMR := must(r.pd.RegisterMemory(closed, verbs.AccessRemoteWrite))
	targets := []verbs.RemoteAddr{must(readOnlyMR.Remote(readOnly)), must(closedMR.Remote(closed))}
	require.NoError(t, closedMR.Close())
	for _, target := range targets {
		a, _ := r.pair()
		a.send(verbs.SendWR{Opcode: verbs.OpWrite, Inline: []byte("unwanted"), Remote: target})
		completion := a.next()
		requireError(t, completion.Err(), verbs.StatusRemoteAccess, "remote key")
	}
	require.Equal(t, make([]byte, 16), slices.Concat(readOnly, closed))
}

func TestRegionKeepsItsMemoryAliveUntilClosed(t *testing.T) {
	r := newRig(t)
	a, _ := r.pair()
	want, read := r.buffer(1<<15), r.buffer(1<<15)
	// Neither the memory nor the MR outlives this function in the test's hands.
	memory, remote := func() (weak.Pointer[byte], verbs.RemoteAddr) {
		var local [1 << 15]byte
		copy(local[:], want.bytes)
		return weak.Make(&local[0]), must(must(r.pd.RegisterMemory(local[:], verbs.AccessRemoteRead)).Remote(local[:]))
	}()
	debug.FreeOSMemory()
	require.NotNil(t, memory.Value())
	a.send(verbs.SendWR{Opcode: verbs.OpRead, SGE: read.all(), Remote: remote})
	a.expect(0, verbs.CompletedRead)
	require.Equal(t, want.bytes, read.bytes)

	require.NoError(t, r.pd.Close())
	runtime.GC()
	require.Nil(t, memory.Value())
}

func TestLocalArraySurvivesStackGrowth(t *testing.T) {
	r := newRig(t)
	a, _ := r.pair()
	var local [8]byte
	mr := must(r.pd.RegisterMemory(local[:], verbs.AccessRemoteWrite))
	remote := must(mr.Remote(local[:]))
	growStack(200)
	a.send(verbs.SendWR{Opcode: verbs.OpWrite, Inline: []byte("unmoved!"), Remote: remote})
	a.expect(0, verbs.CompletedWrite)
	require.Equal(t, "unmoved!", string(local[:]))
}

//go:noinline
func growStack(depth int) byte {
	var frame [4096]byte
	if depth > 0 {
		frame[depth] = growStack(depth - 1)
	}
	return frame[depth/2]
}

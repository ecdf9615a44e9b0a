package qp

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/qp/fake"
	"github.com/ibex-rdma/ibex/verbs"
)

func TestResourcesLastOnlyWhileConnected(t *testing.T) {
	lab := newLab(t, roce, Config{})
	memory := linktest.NewMemory(t, 1<<16)
	m, n := lab.node(), lab.node()
	m.Do(func() { m.Link.Adopt(memory) })
	for range 2 {
		assert.Zero(t, systemOf(m).Resources())
		a, b := linktest.Connect(t, m, n)
		move(t, a, b, memory.Bytes, make([]byte, 1<<16))
		cut(t, a, b)
		assert.Zero(t, systemOf(n).Pinned())
	}
}

// TestChurnLosesNoReceives cuts connections with frames completed, half
// received and on their way, while another connection keeps the SRQ in use.
func TestChurnLosesNoReceives(t *testing.T) {
	lab := newLab(t, roce, Config{})
	m, n := lab.node(), lab.node()
	from, to := linktest.Connect(t, n, m)
	var steady verbs.Resources
	for round := range 20 {
		a, b := linktest.Connect(t, m, n)
		stream(t, b, a, 40, 8)
		require.True(t, b.Send(8))
		lab.Hold()
		require.True(t, b.Send(8))
		cut(t, a)
		lab.Resume()
		cut(t, b)
		stream(t, from, to, 100, 8)
		if round == 0 {
			steady = systemOf(m).Resources()
		}
	}
	assert.Equal(t, steady, systemOf(m).Resources())
	in := to.Conn.(*conn).inbox
	assert.Len(t, in.buffers, in.posted+len(in.idle))
}

func TestDrainEndsWithoutTheLastEvent(t *testing.T) {
	a, _ := newLab(t, roce.with(func(a *fake.Adapter) { a.NoLastWQE = true }), Config{}).pair()
	cut(t, a)
}

func TestDrainOnSoftwareSetsNoTimer(t *testing.T) {
	a, _ := newLab(t, roce.with(func(a *fake.Adapter) { a.NoLastWQE, a.Software = true, true }), Config{}).pair()
	a.Cut()
	a.Node.Poll()
	a.Node.Poll()
	assert.True(t, a.IsClosed)
}

func TestShutdownWaitsForUnsignalledFrames(t *testing.T) {
	lab := newLab(t, roce, Config{})
	a, b := lab.pair()
	lab.Hold()
	require.True(t, a.Send(8))
	a.Shutdown()
	for range 10 {
		a.Node.Poll()
	}
	require.False(t, a.IsClosed)
	lab.Resume()
	require.NoError(t, a.Node.Await(func() bool { return a.IsClosed }))
	require.NoError(t, b.Node.Await(func() bool { return len(b.Received) == 1 }))

	// Having heard the goodbye, b sends none to a queue pair that has gone.
	before := lab.Stats().EmptySends
	b.Shutdown()
	require.NoError(t, b.Node.Await(func() bool { return b.IsClosed }))
	assert.Equal(t, 1, lab.Stats().EmptySends-before, "only the drain marker")
}

func TestDeviceFailure(t *testing.T) {
	lab := newLab(t, roce, Config{})
	centre := lab.node()
	a, peer := linktest.Connect(t, centre, lab.node())
	b, _ := linktest.Connect(t, centre, lab.node())
	require.True(t, peer.Send(8))
	lab.Hold()
	require.True(t, b.Send(maxFrame))
	systemOf(centre).Crash()
	lab.Resume()
	require.NoError(t, centre.Await(func() bool { return a.Err != nil && b.Err != nil }))
	assert.ErrorContains(t, b.Err, "the device or its queues have failed")
	assert.Equal(t, peer.Sent, a.Received)
	cut(t, a, b)
	assert.Zero(t, systemOf(centre).Resources())

	a, peer = linktest.Connect(t, centre, peer.Node)
	stream(t, a, peer, 10, 8)
}

func TestPeersBadAccessFailsTheOwnerToo(t *testing.T) {
	a, b := newLab(t, roce, Config{}).pair()
	source := a.Prepare(make([]byte, 1<<16), link.Source)
	intruder := b.Prepare(make([]byte, 1<<16), link.Source)
	intruder.Write(source.Key, 0, 100, 1)
	require.NoError(t, a.Node.Await(func() bool { return a.Err != nil }))
	assert.ErrorContains(t, a.Err, "access violation")
	require.NoError(t, b.Node.Await(func() bool { return b.Err != nil }))
	assert.ErrorIs(t, b.Err, verbs.StatusRemoteAccess)
}

func TestMorePeersThanOneQueueSeats(t *testing.T) {
	lab := newLab(t, roce, Config{})
	m, n := lab.node(), lab.node()
	var ends []*linktest.End
	for range 100 {
		a, b := linktest.Connect(t, m, n)
		stream(t, a, b, 10, 8)
		ends = append(ends, a)
	}
	assert.Equal(t, 2, systemOf(m).Resources().CQs)
	cut(t, ends...)
	assert.Zero(t, systemOf(m).Resources())
}

func TestFrameWaitsBehindFewPieces(t *testing.T) {
	const size = 8 << 20
	lab := newLab(t, roce, Config{})
	a, b := lab.pair()
	source, target := a.Prepare(make([]byte, size), link.Source), b.Prepare(make([]byte, size), link.Target)
	before := lab.Stats().Writes
	source.Write(target.Key, 0, size, 1)
	require.True(t, a.Send(8))
	require.NoError(t, b.Node.Await(func() bool { return len(b.Received) == 1 }))
	assert.Equal(t, piecesAhead, lab.Stats().Writes-before)
}

func TestStalledPeersLeaveSendBuffersForOthers(t *testing.T) {
	lab := newLab(t, roce, Config{})
	centre := lab.node()
	var ends [5]*linktest.End
	for i := range ends {
		var peer *linktest.End
		ends[i], peer = linktest.Connect(t, centre, lab.node())
		if i < 2 {
			stream(t, ends[i], peer, 300, maxFrame)
			stream(t, peer, ends[i], 1, 8) // refills the window
		}
	}
	lab.Hold()
	var held []int
	for _, stalled := range ends {
		before := len(stalled.Sent)
		for range maxWindow {
			stalled.Send(maxFrame)
		}
		held = append(held, len(stalled.Sent)-before)
	}
	assert.Equal(t, []int{defaultSizes.staging / 2, defaultSizes.staging / 4}, held[:2])
	assert.NotContains(t, held, 0)
}

func TestCostOfTheDataPath(t *testing.T) {
	lab := newLab(t, roce, Config{})
	a, b := runners(t, lab.node(), lab.node())
	crossings := func(f func()) int {
		before := lab.Stats().Crossings
		f()
		return lab.Stats().Crossings - before
	}
	assert.Equal(t, 1, crossings(func() { a.link.Poll() }), "an empty Poll")
	for round := range 100 {
		from, to := []*runner{a, b}[round%2], []*runner{b, a}[round%2]
		assert.Equal(t, 1, crossings(func() { require.True(t, from.send(8)) }), "Reserve and Commit")
		from.link.Poll()
		assert.Equal(t, 1, crossings(func() { to.link.Poll() }), "the Poll that delivers")
	}

	src, dst := make([]byte, 1<<16), make([]byte, 1<<16)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		for range 200 {
			a.sendPolling(8, b)
			a.sendPolling(maxFrame, b)
		}
		source, target := a.conn.Prepare(src, link.Source), b.conn.Prepare(dst, link.Target)
		key, _ := source.Key()
		b.conn.Read(target, dst, key, 1)
		b.link.Poll()
		source.Release()
		target.Release()
	}))
	assert.Equal(t, 11, b.moved)
}

// TestRefusedRegistrationKeepsNoBudget has another library pin what is left,
// which the budget cannot see.
func TestRefusedRegistrationKeepsNoBudget(t *testing.T) {
	const limit = 8 << 20
	lab := newLab(t, roce, Config{})
	system := lab.Host(lab.RoCE()).LimitMemlock(limit)
	centre := nodeOn(t, system, Config{})
	linktest.Connect(t, centre, lab.node())

	device, err := system.Open("mlx5_0")
	require.NoError(t, err)
	defer device.Close()
	pd, err := device.AllocPD()
	require.NoError(t, err)
	defer pd.Close()
	// This leaves room for a queue pair, but not for its receive buffers.
	mr, err := pd.RegisterMemory(make([]byte, limit-system.Pinned()-defaultSizes.reserve*maxFrame), 0)
	require.NoError(t, err)
	defer mr.Close()

	free := system.Memlock().Free()
	_, _, err = linktest.Dial(centre, lab.node())
	require.ErrorIs(t, err, syscall.ENOMEM)
	assert.Equal(t, free, system.Memlock().Free())
}

// Package linktest is the conformance suite that every link must pass, and the
// stand-ins for an engine and a handshake that it is built from.
package linktest

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ibex-rdma/ibex/link"
)

// Run checks a link against the contract in package link. Each case calls open
// for links that can reach each other, and closes them itself. The cases count
// the process's descriptors, so nothing may run in parallel with them.
func Run(t *testing.T, open func(t *testing.T, host link.Host) link.Link) {
	// A first use may set up what the process keeps, such as the netpoller.
	if !t.Run("Traits", func(t *testing.T) { testTraits(&suite{t, open}) }) {
		return
	}
	for _, c := range []struct {
		name string
		run  func(*suite)
	}{
		{"Sizes", testSizes},
		{"Reservations", testReservations},
		{"CommitNeedsNoPoll", testCommitNeedsNoPoll},
		{"FloodBothWays", testFloodBothWays},
		{"ManyConnections", testManyConnections},
		{"WakeForFrame", testWakeForFrame},
		{"WakeForRoom", testWakeForRoom},
		{"WakeForOwnCalls", testWakeForOwnCalls},
		{"SleepyPingPong", testSleepyPingPong},
		{"SleepyFlood", testSleepyFlood},
		{"ConnectAlone", testConnectAlone},
		{"ConnectCanceled", testConnectCanceled},
		{"Shutdown", testShutdown},
		{"ShutdownWhenFull", testShutdownWhenFull},
		{"ShutdownBothEnds", testShutdownBothEnds},
		{"CutBeforeStart", testCutBeforeStart},
		{"CutAmidFrames", testCutAmidFrames},
		{"CutAfterShutdown", testCutAfterShutdown},
		{"CloseWhileOpen", testCloseWhileOpen},
		{"Transfers", testTransfers},
		{"QueuedTransfers", testQueuedTransfers},
		{"Forget", testForget},
		{"ReadWithBadKey", testReadWithBadKey},
		{"CutSource", testCutSource},
		{"CutReader", testCutReader},
	} {
		t.Run(c.name, func(t *testing.T) {
			forbidLeaks(t)
			c.run(&suite{t, open})
		})
	}
}

// suite is one case's test and its way to open links.
type suite struct {
	*testing.T
	open func(*testing.T, link.Host) link.Link
}

func (s *suite) node() *Node {
	return NewNode(s.T, func(host link.Host) link.Link { return s.open(s.T, host) })
}

func (s *suite) pair() (a, b *End) { return Connect(s.T, s.node(), s.node()) }

// deliver polls the sender and the receiver until all that was sent has arrived.
func (s *suite) deliver(from, to *End) {
	s.Helper()
	s.receive(from, to, from.Node, to.Node)
}

// receive polls only the given nodes until all that was sent has arrived.
func (s *suite) receive(from, to *End, nodes ...*Node) {
	s.Helper()
	Spin(s, func() bool { return len(to.Received) >= len(from.Sent) || to.Err != nil }, nodes...)
	require.Equal(s, from.Sent, to.Received, "the receiver's error: %v", to.Err)
}

// send polls both ends until one frame has been committed.
func (s *suite) send(from, to *End, size int) {
	s.Helper()
	Spin(s, func() bool { return from.Send(size) || from.Err != nil }, from.Node, to.Node)
	require.NoError(s, from.Err)
}

// flood sends the largest frames, to a peer that does not poll, until one is refused.
func (s *suite) flood(e *End) {
	s.Helper()
	size := e.MaxFrame()
	for total := 0; e.Send(size); total += size {
		require.Less(s, total, 256<<20, "Reserve never refuses")
	}
}

// awaitClosed polls only e's own node, and lets it sleep.
func (s *suite) awaitClosed(e *End) {
	s.Helper()
	require.NoError(s, e.Node.Await(func() bool { return e.IsClosed }))
}

// forbidLeaks compares the process before the test and after all its cleanups.
func forbidLeaks(t *testing.T) {
	goroutines := goleak.IgnoreCurrent()
	descriptors, mappings := resources(t)
	t.Cleanup(func() {
		goleak.VerifyNone(t, goroutines)
		descriptorsNow, mappingsNow := resources(t)
		assert.LessOrEqual(t, descriptorsNow, descriptors, "open descriptors")
		assert.LessOrEqual(t, mappingsNow, mappings, "memfd mappings")
	})
}

func resources(t *testing.T) (descriptors, mappings int) {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return len(entries), strings.Count(string(maps), "/memfd:")
}

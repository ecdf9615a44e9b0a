package linktest

import (
	"context"

	"github.com/stretchr/testify/require"
)

// testConnectAlone has the peer give up, in either role.
func testConnectAlone(s *suite) {
	n := s.node()
	for _, lead := range []bool{true, false} {
		mine, theirs := Handshakes()
		if !lead {
			mine, theirs = theirs, mine
		}
		theirs.Done()
		_, err := n.Link.Connect(s.Context(), mine)
		theirs.Close()
		require.Error(s, err)
	}
	a, b := Connect(s, n, s.node())
	s.send(a, b, 8)
	s.deliver(a, b)
}

func testConnectCanceled(s *suite) {
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	mine, theirs := Handshakes()
	defer theirs.Close()
	_, err := s.node().Link.Connect(ctx, mine)
	require.ErrorIs(s, err, context.Canceled)
}

// leave shuts a down, with input unread, and closes its link before b polls.
func (s *suite) leave(a, b *End) {
	s.Helper()
	require.True(s, b.Send(100))
	a.Shutdown()
	s.awaitClosed(a)
	a.Node.Close()
}

func testShutdown(s *suite) {
	a, b := s.pair()
	require.True(s, a.Send(200))
	for size := range 8 {
		a.Send(1 + size)
	}
	s.leave(a, b)
	b.Send(100) // sending to a peer that has gone must not cost what it left
	s.receive(a, b, b.Node)
}

func testShutdownWhenFull(s *suite) {
	a, b := s.pair()
	s.flood(a)
	s.leave(a, b)
	s.receive(a, b, b.Node)
}

func testShutdownBothEnds(s *suite) {
	a, b := s.pair()
	s.flood(a)
	s.flood(b)
	a.Shutdown()
	b.Shutdown()
	s.awaitClosed(a)
	s.awaitClosed(b)
}

// testCutBeforeStart has no sink to tell, and must leave the links usable.
func testCutBeforeStart(s *suite) {
	m, n := s.node(), s.node()
	a, b, err := Dial(m, n)
	require.NoError(s, err)
	a.Cut()
	b.Start()
	b.Cut()
	s.awaitClosed(b)
	a, b = Connect(s, m, n)
	s.send(a, b, 8)
	s.deliver(a, b)
}

func testCutAmidFrames(s *suite) {
	a, b := s.pair()
	s.send(a, b, 8)
	s.deliver(a, b)
	s.flood(b)
	for range 3 {
		a.Send(a.MaxFrame())
	}
	a.ended = true
	a.Node.Do(func() {
		Fill(a.Conn.Reserve(24), len(a.Sent))
		a.Conn.Cut()
	})
	s.awaitClosed(a)
	for range 100 {
		a.Node.Poll()
		b.Node.Poll()
	}
	require.LessOrEqual(s, len(b.Received), len(a.Sent), "an abandoned reservation was delivered")
	require.Equal(s, a.Sent[:len(b.Received)], b.Received)
	if b.Err != nil {
		require.False(s, b.Send(8), "a failed connection has room")
	}
	b.Cut()
	s.awaitClosed(b)
}

func testCutAfterShutdown(s *suite) {
	a, _ := s.pair()
	s.flood(a)
	a.Shutdown()
	a.Cut()
	s.awaitClosed(a)
	s.settle(a.Node, never)
}

// testCloseWhileOpen closes a link with a connection in every state. An End
// fails the test if Close calls it.
func testCloseWhileOpen(s *suite) {
	memory := NewMemory(s, 1<<16)
	m, n := s.node(), s.node()
	m.Do(func() { m.Link.Adopt(memory) })
	_, _, err := Dial(m, n)
	require.NoError(s, err)
	busy, peer := Connect(s, m, n)
	shut, _ := Connect(s, m, n)
	cut, _ := Connect(s, m, n)
	s.flood(busy)
	peer.Send(8)
	m.Arm()
	shut.Shutdown()
	cut.Cut()
	m.Close()
	n.Close()
}

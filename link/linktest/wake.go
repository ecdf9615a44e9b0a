package linktest

import (
	"math/rand/v2"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// settle leaves n armed with no wake-up pending, so that only a new event can
// end its next sleep. It gives up, returning false, if unless comes true.
func (s *suite) settle(n *Node, unless func() bool) (armed bool) {
	s.Helper()
	Spin(s, func() bool {
		n.Host.Wake()
		n.Host.Sleep(patience)
		if n.Poll() {
			return false
		}
		if unless() {
			return true
		}
		armed = n.Arm()
		return armed
	})
	return armed
}

func never() bool { return false }

func testWakeForFrame(s *suite) {
	a, b := s.pair()
	for round := range 4 {
		s.settle(b.Node, never)
		if round%2 == 1 {
			b.Node.Poll() // using an armed link leaves it armed
		}
		s.send(a, a, 24)
		require.True(s, b.Node.sleep(), "a frame did not wake the receiver")
		s.deliver(a, b)
	}

	// A frame that came before Arm either refuses it or wakes the engine.
	s.settle(b.Node, never)
	for range 2 {
		s.send(a, a, 24)
		time.Sleep(5 * time.Millisecond)
		b.Node.Host.Wake()
		b.Node.Host.Sleep(patience)
		require.True(s, !b.Node.Arm() || b.Node.sleep(), "Arm overlooked a waiting frame")
		s.deliver(a, b)
	}
}

func testWakeForRoom(s *suite) {
	a, b := s.pair()
	size := a.MaxFrame()
	for range 2 {
		s.flood(a)
		for !s.settle(a.Node, func() bool { return a.Send(size) }) {
			s.flood(a)
		}
		s.drainUntilWoken(a, b)
		s.send(a, b, size)
		s.deliver(a, b)
	}
}

// testWakeForOwnCalls uses a link that is already armed, as an engine does when
// one goroutine sleeps and another sends.
func testWakeForOwnCalls(s *suite) {
	a, b, err := Dial(s.node(), s.node())
	require.NoError(s, err)
	a.Start()
	s.settle(b.Node, never)
	b.Start()
	s.send(a, a, 24)
	require.True(s, b.Node.sleep(), "a connection started after Arm did not wake the engine")
	s.deliver(a, b)

	s.settle(a.Node, never)
	s.flood(a)
	s.drainUntilWoken(a, b)
	s.deliver(a, b)

	s.settle(a.Node, never)
	a.Cut()
	require.True(s, a.Node.sleep(), "Closed is due, but did not wake the engine")
	s.awaitClosed(a)
}

// drainUntilWoken has the receiver make room while the sender sleeps.
func (s *suite) drainUntilWoken(from, to *End) {
	s.Helper()
	woken := make(chan bool, 1)
	go func() { woken <- from.Node.sleep() }()
	for len(woken) == 0 {
		if !to.Node.Poll() {
			time.Sleep(time.Millisecond)
		}
	}
	require.True(s, <-woken, "room did not wake the sender")
}

// together runs each end on its own goroutine.
func (s *suite) together(a, b *End, run func(e *End) error) {
	s.Helper()
	var group errgroup.Group
	finished := map[*End]chan struct{}{a: make(chan struct{}), b: make(chan struct{})}
	for e, peer := range map[*End]*End{a: b, b: a} {
		group.Go(func() error {
			err := run(e)
			close(finished[e])
			// The peer may still need this end to poll.
			for {
				select {
				case <-finished[peer]:
					return err
				case <-time.After(time.Millisecond):
					e.Node.Poll()
				}
			}
		})
	}
	require.NoError(s, group.Wait())
	require.Equal(s, a.Sent, b.Received)
	require.Equal(s, b.Sent, a.Received)
}

// awaitSend sleeps until one frame has been committed.
func awaitSend(e *End, size int) error {
	sent := false
	return e.Node.Await(func() bool {
		sent = sent || e.Send(size)
		return sent
	})
}

func awaitFrames(e *End, count int) error {
	return e.Node.Await(func() bool { return len(e.Received) >= count })
}

// testSleepyPingPong races each frame against the receiver's Arm.
func testSleepyPingPong(s *suite) {
	const rounds = 300
	a, b := s.pair()
	s.together(a, b, func(e *End) error {
		for round := range rounds {
			if e == b {
				round++
			}
			if err := awaitFrames(e, round); err != nil {
				return err
			}
			if err := awaitSend(e, 24); err != nil {
				return err
			}
		}
		return awaitFrames(e, rounds)
	})
}

// testSleepyFlood races the return of room against the sender's Arm.
func testSleepyFlood(s *suite) {
	const frames = 400
	a, b := s.pair()
	s.together(a, b, func(e *End) error {
		random := rand.New(rand.NewPCG(2, 2))
		for i := range frames {
			size := e.MaxFrame()
			if i%2 == 0 {
				size = randomSize(random, size)
			}
			if err := awaitSend(e, size); err != nil {
				return err
			}
		}
		return awaitFrames(e, frames)
	})
}

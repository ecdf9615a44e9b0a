package linktest

import (
	"math/rand/v2"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
)

func testTraits(s *suite) {
	a, b := s.pair()
	var traits link.Traits
	a.Node.Do(func() {
		assert.NotEmpty(s, a.Node.Link.Name())
		traits = a.Conn.Traits()
	})
	assert.GreaterOrEqual(s, traits.MaxFrame, link.MinFrame)
	assert.Equal(s, traits.MaxFrame, b.MaxFrame())
	assert.Positive(s, traits.Solo)
	assert.NotEmpty(s, traits.Path)
}

// testSizes sends every small size, and those around each power of two.
func testSizes(s *suite) {
	a, b := s.pair()
	limit := a.MaxFrame()
	sizes := []int{limit - 1, limit}
	for size := 1; size <= 130; size++ {
		sizes = append(sizes, size)
	}
	for power := link.MinFrame; power < limit; power *= 2 {
		sizes = append(sizes, power-8, power-1, power, power+1)
	}
	for _, size := range sizes {
		s.send(a, b, size)
		s.send(b, a, size)
	}
	s.deliver(a, b)
	s.deliver(b, a)
}

// randomSize favours small sizes, but reaches limit.
func randomSize(random *rand.Rand, limit int) int {
	return 1 + random.IntN(max(limit>>random.IntN(12), 1))
}

// testReservations commits less than it asked for, and all that it was given.
func testReservations(s *suite) {
	a, b := s.pair()
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 300 {
		ask := randomSize(random, a.MaxFrame())
		use := func(room int) int { return []int{1, ask, room, 1 + random.IntN(room)}[i%4] }
		Spin(s, func() bool { return a.send(ask, use) }, a.Node, b.Node)
	}
	s.deliver(a, b)
}

func testCommitNeedsNoPoll(s *suite) {
	a, b := s.pair()
	require.True(s, a.Send(24), "a new connection has no room")
	for range 3 {
		a.Send(24)
	}
	s.receive(a, b, b.Node)
}

func testFloodBothWays(s *suite) {
	a, b := s.pair()
	for range 2 {
		s.flood(a)
		s.flood(b)
		s.send(a, b, a.MaxFrame())
		s.send(b, a, b.MaxFrame())
	}
	s.deliver(a, b)
	s.deliver(b, a)
}

// testManyConnections connects a hub to several peers at once, twice to each,
// while it polls. One peer that stops reading must not hold up the others.
func testManyConnections(s *suite) {
	const count = 6
	hub, peers := s.node(), []*Node{s.node(), s.node(), s.node()}
	var out, in [count]*End
	var errs [count]error
	var dials sync.WaitGroup
	for i := range count {
		dials.Go(func() { out[i], in[i], errs[i] = Dial(hub, peers[i%len(peers)]) })
		hub.Poll()
	}
	dials.Wait()
	for i := range count {
		require.NoError(s, errs[i])
		out[i].Start()
		in[i].Start()
	}
	s.flood(out[0])
	for round := range 20 {
		for _, i := range []int{1, 2, 4, 5} {
			s.send(out[i], in[i], 1+round+i)
			s.send(in[i], out[i], 100+round+i)
		}
	}
	out[1].Cut()
	s.awaitClosed(out[1])
	for _, i := range []int{2, 4, 5, 3, 0} {
		s.send(in[i], out[i], 8)
		s.deliver(out[i], in[i])
		s.deliver(in[i], out[i])
	}
}

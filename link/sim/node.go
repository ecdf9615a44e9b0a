package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ibex-rdma/ibex/link"
)

// idleCallLimit is how many fruitless calls at one instant count as a busy loop.
const idleCallLimit = 100_000

// Node is one rank's [link.Link].
type Node struct {
	world   *World
	rank    int
	sleeper sleeper
	inCall  atomic.Bool

	peers       []pairing
	attach      func(int, link.Connection, error) // nil until Open
	attaching   sync.WaitGroup
	refusal     error // set once the network has closed
	pausedUntil time.Time

	armed, closed, dead bool
	regions             int // prepared and not released

	idleAt    time.Time
	idleCalls int
}

func newNode(w *World, rank, size int) *Node {
	n := &Node{world: w, rank: rank, peers: make([]pairing, size)}
	n.sleeper = sleeper{node: n, bell: make(chan struct{}, 1)}
	return n
}

func (n *Node) require(kept bool, breach string) {
	if !kept {
		n.world.report.Errorf("sim: rank %d %s", n.rank, breach)
	}
}

// enter begins a call from the engine, and returns its end.
func (n *Node) enter() (leave func()) {
	n.require(!n.inCall.Swap(true), "called its link from a sink, or without its lock")
	n.world.mu.Lock()
	n.require(!n.closed, "used its link after Close")
	return func() {
		n.world.mu.Unlock()
		n.inCall.Store(false)
	}
}

func (n *Node) reserved() bool {
	return slices.ContainsFunc(n.peers, func(p pairing) bool { return p.conn != nil && p.conn.reservation != nil })
}

func (n *Node) wake() {
	if n.armed {
		n.armed = false
		n.sleeper.ring()
	}
}

// Name implements [link.Link].
func (*Node) Name() string { return "sim" }

// Connect implements [link.Link].
func (*Node) Connect(context.Context, link.Handshake) (link.Conn, error) {
	return nil, errors.New("simulated links connect through their Network")
}

// Poll implements [link.Link].
func (n *Node) Poll() bool {
	defer n.enter()()
	n.require(!n.reserved(), "polled with a reservation open")
	found := false
	for i := range n.peers {
		if c := n.peers[i].conn; c != nil {
			found = c.deliver() || found
		}
	}
	if now := time.Now(); found || !now.Equal(n.idleAt) {
		n.idleAt, n.idleCalls = now, 0
	} else if n.idleCalls++; n.idleCalls == idleCallLimit {
		panic(fmt.Sprintf("sim: rank %d is in a busy loop", n.rank)) // which stops the clock, and so the test
	}
	return found
}

// Arm implements [link.Link].
func (n *Node) Arm() bool {
	defer n.enter()()
	n.armed = true
	for _, p := range n.peers {
		if c := p.conn; c != nil && (c.regainedRoom() || len(c.events) > 0) {
			n.armed = false
		}
	}
	return n.armed
}

// Adopt implements [link.Link].
func (n *Node) Adopt(*link.Memory) { n.enter()() }

// Forget implements [link.Link].
func (n *Node) Forget(*link.Memory) { n.enter()() }

// Close implements [link.Link].
func (n *Node) Close() error {
	defer n.enter()()
	n.closed = true
	n.require(n.regions == 0, "never released a region")
	for _, p := range n.peers {
		n.require(p.conn == nil || p.conn.closed, "never ended a connection")
	}
	return nil
}

// Sleeper returns the sleeper that the link wakes.
func (n *Node) Sleeper() link.Sleeper { return &n.sleeper }

type sleeper struct {
	node    *Node
	bell    chan struct{}
	forever bool // a Sleep with no limit is under way
	closed  bool
}

func (*sleeper) Watch(int) error     { return errors.ErrUnsupported }
func (*sleeper) WatchOnce(int) error { return errors.ErrUnsupported }
func (*sleeper) Unwatch(int)         {}

func (*sleeper) Postpone(time.Duration) {}

func (s *sleeper) use(f func()) {
	s.node.world.mu.Lock()
	defer s.node.world.mu.Unlock()
	s.node.require(!s.closed, "used its sleeper after Close")
	f()
}

func (s *sleeper) Wake() { s.use(s.ring) }

func (s *sleeper) ring() { ring(s.bell) }

func ring(bell chan<- struct{}) {
	select {
	case bell <- struct{}{}:
	default:
	}
}

func (s *sleeper) Sleep(limit time.Duration) (woken bool) {
	var expiry <-chan time.Time
	if limit > 0 {
		expiry = time.After(limit)
	}
	s.use(func() { s.forever = limit == 0 })
	select {
	case <-s.bell:
		woken = true
	case <-expiry:
	}
	s.use(func() { s.forever = false })
	return woken
}

func (s *sleeper) Close() error {
	s.use(func() { s.closed = true })
	return nil
}

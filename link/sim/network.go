package sim

import (
	"io"
	"slices"
	"time"

	"github.com/ibex-rdma/ibex/link"
)

// pairing is where a node stands with one peer.
type pairing struct {
	dialed, answered bool
	conn             *conn
	control          *control
}

// Network connects a node to the others, as package mesh does. ID is the
// engine's type for a rank.
type Network[ID ~int] struct{ node *Node }

// Open lets n connect and be connected to. attach hears of each peer at most
// once, on a goroutine of its own.
func Open[ID ~int](n *Node, attach func(ID, link.Connection, error)) Network[ID] {
	n.world.mu.Lock()
	defer n.world.mu.Unlock()
	n.attach = func(rank int, c link.Connection, err error) { attach(ID(rank), c, err) }
	for _, other := range n.world.nodes {
		if other.peers[n.rank].dialed {
			other.dial(n)
		}
	}
	return Network[ID]{n}
}

// Connect starts connecting to another rank, and waits for that to Open.
func (net Network[ID]) Connect(rank ID) {
	n := net.node
	n.world.mu.Lock()
	defer n.world.mu.Unlock()
	n.require(!n.peers[rank].dialed, "dialed a peer twice")
	n.require(n.refusal == nil, "dialed after closing its network")
	n.peers[rank].dialed = true
	n.dial(n.world.nodes[rank])
}

// Close refuses later callers with cause, and waits for the last attach.
func (net Network[ID]) Close(cause error) {
	n := net.node
	n.world.mu.Lock()
	n.refusal = cause
	n.world.mu.Unlock()
	n.attaching.Wait()
}

func (n *Node) dial(to *Node) {
	w := n.world
	w.after(w.upTo(w.cfg.ConnectDelay), func() {
		switch {
		case n.peers[to.rank].answered || n.refusal != nil:
		case n.dead || to.dead || to.peers[n.rank].answered:
			n.answer(to, link.Connection{}, errDead)
		case to.refusal != nil:
			n.answer(to, link.Connection{}, to.refusal)
		case to.attach != nil:
			here, there := n.pair(to), to.pair(n)
			here.conn.far, there.conn.far = there.conn, here.conn
			here.control.far, there.control.far = there.control, here.control
			n.answer(to, here.connection(), nil)
			to.answer(n, there.connection(), nil)
		}
	}, n, to)
}

func (n *Node) pair(with *Node) *pairing {
	p, cfg := &n.peers[with.rank], n.world.cfg
	p.conn = &conn{node: n, out: lane{from: n, to: with, delay: cfg.FrameDelay}}
	p.control = &control{node: n, out: lane{from: n, to: with, delay: cfg.SignalDelay}, bell: make(chan struct{}, 1)}
	return p
}

func (p *pairing) connection() link.Connection {
	c := link.Connection{Conn: p.conn, Control: p.control, Link: "sim", Reason: "this is a simulation"}
	if p.conn.node.world.cfg.Mover {
		c.Conn = mover{p.conn}
	}
	return c
}

func (n *Node) answer(peer *Node, c link.Connection, err error) {
	n.peers[peer.rank].answered = true
	delay := n.world.upTo(n.world.cfg.ConnectDelay)
	n.attaching.Go(func() {
		time.Sleep(delay)
		n.attach(peer.rank, c, err)
	})
}

// control is one end of a control channel.
type control struct {
	node   *Node
	far    *control
	out    lane
	inbox  [][]byte
	bell   chan struct{}
	hungUp bool // this end takes and gives nothing more
	eof    bool // the far end has hung up, and all that it sent is in inbox
	closed bool
}

func (c *control) Send(msg []byte) error {
	c.node.world.mu.Lock()
	defer c.node.world.mu.Unlock()
	c.node.require(len(msg) <= link.MaxControl, "sent too long a control message")
	if c.hungUp {
		return io.ErrClosedPipe
	}
	msg = slices.Clone(msg)
	c.out.carry(func() {
		c.far.inbox = append(c.far.inbox, msg)
		ring(c.far.bell)
	})
	return nil
}

func (c *control) Recv() ([]byte, error) {
	mu := &c.node.world.mu
	mu.Lock()
	defer mu.Unlock()
	for !c.hungUp && !c.eof && len(c.inbox) == 0 {
		mu.Unlock()
		<-c.bell
		mu.Lock()
	}
	if c.hungUp || len(c.inbox) == 0 {
		return nil, io.EOF
	}
	msg := c.inbox[0]
	c.inbox = c.inbox[1:]
	return msg, nil
}

func (c *control) Close() error {
	c.node.world.mu.Lock()
	defer c.node.world.mu.Unlock()
	c.closed = true
	c.hangUp()
	return nil
}

func (c *control) hangUp() {
	c.hungUp = true
	ring(c.bell)
	c.out.carry(func() {
		c.far.eof = true
		ring(c.far.bell)
	})
}

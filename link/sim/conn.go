package sim

import (
	"errors"
	"io"

	"github.com/ibex-rdma/ibex/link"
)

var (
	errBroken = errors.New("simulated link failure")
	errDead   = errors.New("simulated death")
)

// conn is one end of a connection.
type conn struct {
	node *Node
	far  *conn
	out  lane
	sink link.Sink

	events      []func() // calls of the sink, for Poll to make
	reservation []byte
	unpolled    int  // frames that the far end has yet to poll
	refused     bool // the last Reserve found no room, and nobody was told of room since
	severed     bool // a frame was lost, so no later one arrives

	failed, shut, cut bool
	closed            bool // nothing touches this end's regions any more

	regions []*region // by key
}

func (c *conn) ended() bool { return c.shut || c.cut }

// use begins a call that is allowed only between Start and the end.
func (c *conn) use() (leave func()) {
	leave = c.node.enter()
	c.node.require(c.sink != nil && c.far.sink != nil, "sent before both ends had started")
	c.node.require(!c.ended(), "used a connection after Shutdown or Cut")
	return leave
}

func (c *conn) Traits() link.Traits {
	cfg := c.node.world.cfg
	return link.Traits{MaxFrame: cfg.MaxFrame, Solo: cfg.Solo, Path: "simulation"}
}

func (c *conn) Start(sink link.Sink) {
	defer c.node.enter()()
	c.sink = sink
}

func (c *conn) Reserve(n int) []byte {
	defer c.use()()
	w := c.node.world
	c.node.require(c.reservation == nil, "reserved twice")
	c.node.require(n > 0 && n <= w.cfg.MaxFrame, "reserved an impossible size")
	if c.refused = c.failed || c.unpolled == w.cfg.Queue; !c.refused {
		c.reservation = make([]byte, min(n+w.rand.IntN(1024), w.cfg.MaxFrame))
	}
	return c.reservation
}

// regainedRoom reports, once, that there is room after a refusal.
func (c *conn) regainedRoom() bool {
	regained := c.refused && !c.failed && c.unpolled < c.node.world.cfg.Queue
	c.refused = c.refused && !regained
	return regained
}

func (c *conn) Commit(n int) {
	defer c.use()()
	c.node.require(n > 0 && n <= len(c.reservation), "committed what it had not reserved")
	frame, far := c.reservation[:n], c.far
	c.reservation = nil
	c.unpolled++
	c.out.carry(func() {
		if c.severed = c.severed || (c.cut || c.failed) && c.node.world.rand.IntN(2) == 0; c.severed {
			return
		}
		far.post(func() {
			far.unlocked(func() { far.sink.Frame(frame) })
			clear(frame)
			far.out.carry(c.returnRoom)
		})
	})
}

func (c *conn) returnRoom() {
	if c.unpolled--; c.node.armed && c.regainedRoom() {
		c.node.wake()
	}
}

// post queues an event, unless this end may have no more.
func (c *conn) post(event func()) {
	if !c.failed && !c.ended() {
		c.events = append(c.events, event)
		c.node.wake()
	}
}

// unlocked calls the sink, which may call the network.
func (c *conn) unlocked(call func()) {
	c.node.world.mu.Unlock()
	defer c.node.world.mu.Lock()
	call()
}

// deliver hands a few events to the sink.
func (c *conn) deliver() bool {
	batch := min(len(c.events), 1+c.node.world.rand.IntN(4))
	for range batch {
		event := c.events[0]
		c.events = c.events[1:]
		event()
	}
	return batch > 0
}

func (c *conn) fail(err error) {
	if c.sink != nil {
		c.post(func() { c.unlocked(func() { c.sink.Failed(err) }) })
		c.failed = true
	} else {
		c.node.world.after(c.node.world.cfg.ConnectDelay+1, func() { c.fail(err) })
	}
}

func (c *conn) Shutdown() {
	defer c.node.enter()()
	c.node.require(!c.ended(), "shut a connection down after its end")
	c.node.require(c.reservation == nil, "shut a connection down with a reservation open")
	c.end()
	c.shut = true
}

func (c *conn) Cut() {
	defer c.node.enter()()
	c.node.require(!c.cut, "cut a connection twice")
	if !c.shut {
		c.end()
	}
	c.cut, c.reservation = true, nil
}

// end closes this end after a delay that owes nothing to the peer.
func (c *conn) end() {
	w := c.node.world
	c.events = nil
	w.after(w.upTo(w.cfg.FrameDelay), func() {
		c.closed = true
		c.events = append(c.events, func() { c.unlocked(c.sink.Closed) })
		c.node.wake()
	})
	if !w.cfg.Quiet {
		c.out.carry(func() { c.far.fail(io.EOF) })
	}
}

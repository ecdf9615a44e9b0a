package rndv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ibex-rdma/ibex/internal/bulk"
	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/reqtable"
)

// peer is one other process, or this one, and the connection to it.
type peer struct {
	engine *Engine
	id     PeerID

	dialed, answered bool // Connect was called; Attach has come

	conn    link.Conn // nil before Attach and after Closed
	mover   link.Mover
	carrier link.Carrier
	// leastCarried is the carrier's, and without one more than any frame holds.
	leastCarried int
	control      link.Control
	traits       link.Traits
	route        Route

	// gone is why no further message can come. It is set only after the last
	// frame that arrived was handled.
	gone error

	pending   int // ops that need this peer
	entangled int // channels that were not disconnected

	outbound
	inbound []*channel            // by the peer's channel number
	early   map[*Context]struct{} // that it has used, and that are not yet opened here

	offersIn  map[reqtable.Handle]*message // neither committed, retracted nor refused
	matched   list[op]                     // receives that wait for their turn to claim
	claims    int                          // receives between claim and completion
	steps     list[op]                     // ops whose next step needs the link
	moves     list[op]                     // ops whose read or write can start
	streams   list[op]                     // sends whose data goes in frames
	impatient int                          // ops that wait only because it is too late to cancel
	stall     *time.Timer

	landing      bulk.Copier   // of the data that comes in frames
	spentRegions []link.Region // given up inside a sink, where they cannot be released
	memory       *remoteMemory // nil until either end uses it

	patience patience
	stats    Stats
	closeState
	guestState
}

// Route says how a peer is reached.
type Route struct {
	Link, Reason, Path string
	Software           bool
}

// Stats counts the traffic with one peer. A message counts as sent once it can
// no longer be cancelled, and as received once all of it is in this process.
type Stats struct {
	MessagesSent, MessagesReceived uint64
	BytesSent, BytesReceived       uint64
	FramesSent, FramesReceived     uint64
}

func (e *Engine) peer(id PeerID) *peer {
	p := e.peers[id]
	if p == nil {
		p = &peer{engine: e, id: id, offersIn: map[reqtable.Handle]*message{}}
		p.busyNode.owner, p.heldNode.owner, p.credit = p, p, eagerWindow
		if e.aborted != nil {
			p.gone, p.mute = e.aborted, true
		}
		e.peers[id] = p
	}
	return p
}

func (p *peer) connect() {
	if !p.dialed && p.gone == nil {
		p.dialed = true
		p.engine.network.Connect(p.id)
	}
}

func (p *peer) awaitingConnection() bool { return p.gone == nil && p.control == nil }

// Attach hands the engine its connection to a peer, or the reason that there is
// none. It comes at most once per peer, whichever end asked.
func (e *Engine) Attach(id PeerID, c link.Connection, err error) {
	e.locked(func() {
		p := e.peer(id)
		p.dialed, p.answered = true, true
		defer e.dropTold()
		if id.Guest() && p.memberships == 0 {
			p.leaving = true
			p.markGone(cmp.Or(err, errGuestLeft))
		}
		if err != nil {
			p.lose(err)
			return
		}
		p.conn, p.control, p.traits = c.Conn, c.Control, c.Conn.Traits()
		p.traits.MaxFrame = min(p.traits.MaxFrame, wire.MaxBody)
		p.mover, _ = c.Conn.(link.Mover)
		p.leastCarried = math.MaxInt
		if p.carrier, _ = c.Conn.(link.Carrier); p.carrier != nil {
			p.leastCarried = p.carrier.LeastCarried()
		}
		p.route = Route{c.Link, c.Reason, p.traits.Path, p.traits.Software}
		e.connected++
		c.Conn.Start((*sink)(p))
		e.listeners.Go(p.listen)
		if cause := cmp.Or(p.gone, e.gaveUp); cause != nil {
			p.dismiss(cause)
			return
		}
		p.signal(wire.Signal{Kind: wire.Ready})
		for _, c := range e.contexts {
			c.tellRevocation(p)
		}
	})
}

// Route says how a rank is reached, and connects to it if need be.
func (c *Context) Route(ctx context.Context, rank int) (Route, error) {
	e := c.engine
	e.lock()
	defer e.unlock()
	s := Spec{Rank: rank, Kind: flush}
	if err := c.check(&s); err != nil {
		return Route{}, err
	}
	p := c.channelTo(rank).peer
	if p.control != nil {
		return p.route, nil
	}
	o, err := c.start(&s)
	if err != nil {
		return Route{}, err
	}
	defer e.release(o)
	if status := e.see(ctx, o); p.control == nil {
		return Route{}, status.Err
	}
	return p.route, nil
}

// Survey calls f, under the lock, for every peer that was ever connected.
func (e *Engine) Survey(f func(PeerID, Route, Stats)) {
	e.lock()
	defer e.unlock()
	for id, p := range e.peers {
		if p.control != nil {
			f(id, p.route, p.stats)
		}
	}
	for name, stats := range e.departed {
		f(firstGuest, Route{Link: name}, stats)
	}
}

// lose records that p is gone, ends the connection, and fails what needed it.
func (p *peer) lose(cause error) {
	if abort, ok := errors.AsType[*link.AbortError](cause); ok && !p.id.Guest() {
		p.engine.abort(abort)
	}
	p.markGone(cause)
	p.over = true
	p.cutLink()
	p.markBusy()
}

// cut is lose for a cause that the peer cannot know unless it is told.
func (p *peer) cut(cause error) {
	if p.control != nil && !p.over {
		p.signal(wire.Signal{Kind: wire.Broken, Fault: wire.Fault{Text: cause.Error()}})
	}
	p.lose(cause)
}

// markGone fails whatever waits for p. It does not call the link.
func (p *peer) markGone(cause error) {
	p.byteStream.stir()
	if p.gone != nil {
		return
	}
	e := p.engine
	p.gone = cause
	p.stopWriting()
	for _, m := range p.offersIn {
		m.lose(cause)
	}
	clear(p.offersIn)
	p.failOps()
	for _, c := range e.contexts {
		if c.witness == p && c.wildcards > 0 {
			if err := c.sourceError(nil); err != nil {
				e.cancelWhere(err, func(o *op) bool { return o.context == c && o.channel == nil })
			}
		}
	}
}

// failOps fails the ops that need p, which is gone, and gives wildcard receives
// back to the other sources. Those whose buffers the link may still touch wait
// until it has closed.
func (p *peer) failOps() {
	if p.pending == 0 {
		return
	}
	e := p.engine
	for o := range e.ops.All() {
		if !o.phase.pending() || o.channel == nil || o.channel.peer != p {
			continue
		}
		if o.phase == accessing {
			p.failAccess(o)
			continue
		}
		if o.region != nil {
			if p.conn != nil {
				o.node.unlink()
				continue
			}
			o.releaseRegion()
		}
		o.message = nil
		if err := o.channel.peerError(); o.Rank == AnySource && !o.impatient && !e.finalizing && e.aborted == nil {
			e.repost(o, err)
		} else {
			e.complete(o, o.unfinished(err))
		}
	}
}

// cancelWhere cancels, with err, the pending ops that which picks.
func (e *Engine) cancelWhere(err error, which func(*op) bool) {
	for o := range e.ops.All() {
		if o.phase.pending() && which(o) {
			e.cancel(o, err)
		}
	}
}

// watchForStall cuts the connection if it moves nothing for the grace time
// while an impatient op is waiting. Nothing short of that takes a buffer back
// from an adapter that holds its key.
func (p *peer) watchForStall() {
	if p.impatient++; p.impatient == 1 {
		p.motion++ // a timer that runs for an earlier op must start over
	}
	if p.stall == nil {
		p.timeStall()
	}
}

func (p *peer) timeStall() {
	e, before := p.engine, p.motion
	p.stall = time.AfterFunc(e.cfg.Grace, func() {
		e.locked(func() {
			e.drain(drainPasses)
			p.stall = nil
			switch {
			case p.impatient == 0 || p.over:
			case p.motion != before:
				p.timeStall()
			default:
				p.cut(fmt.Errorf("connection cut: a transfer stalled for %v (IBEX_GRACE) after its caller gave up", e.cfg.Grace))
			}
		})
	})
}

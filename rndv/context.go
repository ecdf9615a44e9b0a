package rndv

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
)

// Hints are what a program has promised or asked of a context. Collective
// traffic ignores them.
type Hints struct {
	AllowOvertaking, NoAnySource, NoAnyTag, ExactLength bool
	// EagerLimit is the largest message to send before it is matched.
	EagerLimit int
}

// Context is a communicator's private matching space.
//
// Its members derive the same name with no exchange, so making one costs no
// message. A peer that is ahead may therefore send on a context before it is
// opened here; such a context exists with no members, and only stores.
type Context struct {
	engine  *Engine
	name    wire.Name
	members []PeerID
	rank    int
	hints   Hints

	channels  map[*peer]*channel
	byRank    []*channel
	anySource scope

	pending     int // ops
	wildcards   int // ops that any source may still match
	holds       int // collectives under way, which may start ops after Free
	retired     bool
	holdsGuests bool
	idlers      []*waiter // for pending to reach zero

	// witness is a live source to which we are connected. While there is one, a
	// wildcard receive can still succeed; when it goes, we hear of it.
	witness   *peer
	witnessed int // members that were tried as witness

	revocation
}

// channel is the traffic of one context with one peer.
type channel struct {
	scope
	context *Context
	peer    *peer
	rank    int // the peer's, in the context

	bound bool // the peer knows id
	id    wire.Channel
}

// OpenContext opens the next context of a family. Every member passes the same
// family and members, and opens that family's contexts in the same order.
func (e *Engine) OpenContext(family wire.Family, members []PeerID, hints Hints) (*Context, error) {
	e.lock()
	defer e.unlock()
	if err := e.usable(); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(members, e.hasLeft) {
		return nil, errGuestLeft
	}
	if e.opened == maxContexts {
		return nil, ErrTooManyComms
	}
	e.opened++
	c := e.contextNamed(wire.Name{Family: family, Ordinal: e.families[family]})
	e.families[family]++
	c.members, c.rank, c.hints = members, slices.Index(members, e.cfg.Self), hints
	c.byRank = make([]*channel, len(members))
	c.holdGuests()
	for p, ch := range c.channels {
		delete(p.early, c)
		if ch.rank = slices.Index(members, p.id); ch.rank >= 0 {
			c.byRank[ch.rank] = ch
			continue
		}
		ch.discardArrived(true)
		p.cut(protocolError("it sent on a communicator of which it is no member"))
	}
	if c.fault != nil {
		c.spreadRevocation()
	}
	if !e.busy.empty() {
		e.progress()
	}
	return c, nil
}

// contextNamed finds a context, or makes one to store what comes early or to
// discard what comes late.
func (e *Engine) contextNamed(name wire.Name) *Context {
	c := e.contexts[name]
	if c == nil {
		c = &Context{engine: e, name: name, channels: map[*peer]*channel{}}
		c.retired = e.closing || name.Ordinal < e.families[name.Family]
		if !c.retired {
			e.contexts[name] = c
		}
	}
	return c
}

// Name identifies the context, the same on every member.
func (c *Context) Name() wire.Name { return c.name }

// SetHints replaces the hints.
func (c *Context) SetHints(hints Hints) error {
	c.engine.lock()
	defer c.engine.unlock()
	err := c.usable()
	if err == nil {
		c.hints = hints
	}
	return err
}

// Usable returns the error that a new operation would get from the context's state.
func (c *Context) Usable() error {
	c.engine.lock()
	defer c.engine.unlock()
	return c.usable()
}

func (c *Context) usable() error {
	switch {
	case c.engine.closing:
		return c.engine.usable()
	case c.retired:
		return errCommFreed
	}
	return c.abandoned
}

// channelTo returns the channel to a valid rank, and starts connecting to it.
func (c *Context) channelTo(rank int) *channel {
	if ch := c.byRank[rank]; ch != nil {
		return ch
	}
	return c.openChannel(rank)
}

func (c *Context) openChannel(rank int) *channel {
	p := c.engine.peer(c.members[rank])
	p.connect()
	return c.newChannel(p, rank)
}

func (c *Context) newChannel(p *peer, rank int) *channel {
	ch := &channel{context: c, peer: p, rank: rank}
	p.entangled++
	if c.members == nil && !c.retired {
		if p.early == nil {
			p.early = map[*Context]struct{}{}
		}
		p.early[c] = struct{}{}
	}
	c.channels[p] = ch
	if rank >= 0 {
		c.byRank[rank] = ch
	}
	return ch
}

// peerError is the error of an op that needed ch's peer, which is gone.
func (ch *channel) peerError() error {
	rank := ch.rank
	if abort, ok := errors.AsType[*link.AbortError](ch.peer.gone); ok && abort == ch.context.engine.aborted {
		if culprit := slices.Index(ch.context.members, PeerID(abort.Rank)); culprit >= 0 {
			rank = culprit
		}
	}
	return &PeerError{Rank: rank, Err: ch.peer.gone}
}

// sourceError says why no further message can come on ch, or with nil, from any
// other member. It returns nil while one can.
func (c *Context) sourceError(ch *channel) error {
	if ch != nil {
		if ch.peer.gone != nil {
			return ch.peerError()
		}
		return nil
	}
	size := len(c.members)
	for c.witness == nil || c.witness.gone != nil {
		if c.witnessed == max(size-1, 1) {
			last := c.channelTo((c.rank + c.witnessed) % size)
			return fmt.Errorf("%w; every other possible source is gone too", last.peerError())
		}
		c.witnessed++
		c.witness = c.engine.peer(c.members[(c.rank+c.witnessed)%size])
	}
	c.witness.connect()
	return nil
}

// Free refuses new operations. Those pending go on, and the context goes with the last.
func (c *Context) Free() {
	c.engine.locked(c.retire)
}

func (c *Context) retire() {
	c.retired = true
	for _, ch := range c.channels {
		ch.discardArrived(!c.collecting())
	}
	if c.pending == 0 {
		c.settle()
	}
}

// collecting reports whether a collective may yet post a receive on a retired context.
func (c *Context) collecting() bool { return c.holds > 0 && !c.engine.finalizing }

// discardArrived drops the stored messages of the program, and of collectives too if asked.
func (ch *channel) discardArrived(collectives bool) {
	for tag, q := range ch.queues {
		for (collectives || !isCollectiveTag(tag)) && !q.arrived.empty() {
			ch.context.engine.discard(q.arrived.front())
		}
	}
}

// settle runs when a retired context has no pending op.
func (c *Context) settle() {
	e := c.engine
	e.wakeAll(&c.idlers)
	if c.holds > 0 || e.closing {
		return
	}
	c.releaseGuests()
	if c.fault != nil {
		c.keepRevoked()
	} else {
		c.drop()
	}
}

// bind gives the channel a number, unless it has one. Notes leave ahead of messages, so the peer
// learns it in time.
func (ch *channel) bind() {
	p := ch.peer
	if ch.bound {
		return
	}
	if last := len(p.spareIDs) - 1; last >= 0 {
		ch.id, p.spareIDs = p.spareIDs[last], p.spareIDs[:last]
	} else {
		ch.id = p.nextID
		p.nextID++
	}
	ch.bound = true
	p.note(wire.Header{Kind: wire.Bind, Channel: ch.id}, ch.context.name.Append(nil))
}

// unbind frees the channels' numbers. A peer hears of that when one is bound again.
func (c *Context) unbind() {
	for p, ch := range c.channels {
		if ch.bound {
			ch.bound = false
			p.spareIDs = append(p.spareIDs, ch.id)
		}
	}
}

package rndv

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
)

// Each collective on a context has a tag of its own below AnyTag, where no
// receive of the program's can match it.
func collectiveTag(seq uint64) int { return AnyTag - 1 - int(seq) }
func isCollectiveTag(tag int) bool { return tag < AnyTag }

// Collective is one member's part in one collective call. Its operations run
// through the context's Do, Start and Exchange.
type Collective struct {
	context *Context
	seq     uint64
}

// revocation spreads a collective's failure. A member that waits is connected
// to the member that it waits for, so it is enough for each that knows to tell
// those it is connected to, now or later.
type revocation struct {
	collectives uint64 // how many have begun here

	fault     *wire.Fault // nil while none has failed
	failsFrom uint64      // that collective and all later ones fail
	failure   error       // with this
	abandoned error       // set if this member gave one up; fails the whole context
	told      int         // members, from rank 0, that are known to need no telling
}

// BeginCollective starts the context's next collective. End must follow.
func (c *Context) BeginCollective() (Collective, error) {
	c.engine.lock()
	defer c.engine.unlock()
	return c.beginCollective()
}

func (c *Context) beginCollective() (Collective, error) {
	k := Collective{c, c.collectives}
	if err := c.usable(); err != nil {
		return k, err
	}
	if err := c.checkCollective(collectiveTag(k.seq)); err != nil {
		return k, err
	}
	c.collectives++
	c.holds++
	c.engine.holds++
	return k, nil
}

func (c *Context) checkCollective(tag int) error {
	switch {
	case c.engine.finalizing:
		return errSessionClosed
	case c.fault != nil && tag <= collectiveTag(c.failsFrom):
		return c.failure
	}
	return nil
}

// Send describes a send within the collective, to a valid rank.
func (k Collective) Send(buf []byte, rank int) Spec {
	return Spec{Buf: buf, Rank: rank, Tag: collectiveTag(k.seq), Kind: Send, collective: true}
}

// Recv describes a receive within the collective, from a valid rank.
func (k Collective) Recv(buf []byte, rank int) Spec {
	return Spec{Buf: buf, Rank: rank, Tag: collectiveTag(k.seq), Kind: Recv, collective: true}
}

// End finishes this member's part, with none of its operations pending, and
// returns err. A failure reaches every member that would otherwise wait for ever.
func (k Collective) End(err error) error {
	e := k.context.engine
	e.lock()
	defer e.unlock()
	return k.end(err)
}

func (k Collective) end(err error) error {
	c := k.context
	e := c.engine
	if err != nil && (c.fault == nil || k.seq < c.failsFrom) {
		fault := c.faultOf(err)
		c.revoke(k.seq, fault)
		if fault.Blame == wire.GaveUp {
			c.abandoned = c.failure
		}
	}
	c.holds--
	e.holds--
	if c.retired {
		c.retire()
	}
	if !e.busy.empty() {
		e.progress()
	}
	e.nudgeTeardown()
	return err
}

func (c *Context) faultOf(err error) wire.Fault {
	lost, ok := errors.AsType[*PeerError](err)
	switch {
	case !ok:
		return wire.Fault{Blame: wire.GaveUp, Rank: c.rank, Text: err.Error()}
	case errors.Is(lost, link.ErrPeerClosed):
		return wire.Fault{Blame: wire.Closed, Rank: lost.Rank}
	}
	return wire.Fault{Blame: wire.Lost, Rank: lost.Rank, Text: lost.Err.Error()}
}

func (c *Context) revoke(from uint64, f wire.Fault) {
	c.fault, c.failsFrom = &f, from
	switch {
	case c.engine.aborted != nil:
		c.failure = &PeerError{Rank: f.Rank, Err: c.engine.aborted}
	case f.Blame == wire.GaveUp:
		c.failure = fmt.Errorf("%w: rank %d gave up a collective (%s); make a new communicator", ErrCommFailed, f.Rank, f.Text)
	case f.Blame == wire.Closed:
		c.failure = &PeerError{Rank: f.Rank, Err: link.ErrPeerClosed}
	default:
		c.failure = &PeerError{Rank: f.Rank, Err: errors.New(f.Text)}
	}
	c.engine.cancelWhere(c.failure, func(o *op) bool { return o.context == c && o.Tag <= collectiveTag(from) })
	c.spreadRevocation()
}

func (c *Context) onRevoke(from uint64, body []byte) error {
	fault, err := wire.ParseFault(body)
	if err != nil || from > math.MaxInt64/2 {
		return wire.ErrMalformed
	}
	if c.fault == nil || from < c.failsFrom {
		c.revoke(from, fault)
	}
	if c.engine.contexts[c.name] != c { // it has settled, and was bound again only to pass this on
		c.unbind()
	}
	return nil
}

func (c *Context) spreadRevocation() {
	for rank, id := range c.members {
		if p := c.engine.peers[id]; p != nil && p.control != nil {
			c.sendRevocation(rank)
		}
	}
}

// tellRevocation informs a peer that has just connected.
func (c *Context) tellRevocation(p *peer) {
	if c.fault == nil {
		return
	}
	if rank := slices.Index(c.members, p.id); rank >= 0 {
		c.sendRevocation(rank)
	}
}

func (c *Context) sendRevocation(rank int) {
	const textLimit = link.MinFrame - 2*wire.HeaderSize
	ch := c.channelTo(rank)
	ch.bind()
	ch.peer.note(wire.Header{Kind: wire.Revoke, Channel: ch.id, Word: c.failsFrom}, c.fault.Append(nil, textLimit))
}

// Disconnect frees the context once its operations have ended and its messages
// have arrived. barrier then proves that of every member, after which none
// needs another on this context's account.
func (c *Context) Disconnect(ctx context.Context, barrier func(Collective) error) error {
	e := c.engine
	e.lock()
	k, err := c.beginCollective()
	c.retire()
	e.pumpSoon()
	if err != nil {
		e.unlock()
		return err
	}
	err = c.quiesce(ctx)
	e.unlock()
	if err == nil {
		err = barrier(k)
	}
	if err == nil {
		e.locked(c.disentangle)
	}
	return k.End(err)
}

// quiesce waits for the context's other work, and then flushes its channels.
func (c *Context) quiesce(ctx context.Context) error {
	e := c.engine
	for c.pending > 0 || c.holds > 1 {
		w := e.newWaiter()
		c.idlers = append(c.idlers, w)
		if err := e.block(ctx, w); err != nil {
			forget(&c.idlers, w)
			return fmt.Errorf("ibex: %d operations on the communicator are still pending: %w", c.pending, err)
		}
	}
	var flushes []*op
	var err error
	for _, ch := range c.byRank {
		if ch != nil && ch.bound && err == nil {
			var o *op
			if o, err = c.start(&Spec{Rank: ch.rank, Kind: flush}); err == nil {
				flushes = append(flushes, o)
			}
		}
	}
	for _, o := range flushes {
		if status := e.see(ctx, o); err == nil {
			err = status.Err
		}
		e.release(o)
	}
	return err
}

func (c *Context) disentangle() {
	for p := range c.channels {
		p.entangled--
	}
}

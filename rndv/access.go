package rndv

// The origin's side of remote memory: an access as an op.

import (
	"context"
	"errors"
	"fmt"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
)

// Package session documents these errors for users.
var (
	ErrRegionClosed = errors.New("ibex: the region was closed, or is not this rank's; get a new key from its owner")
	ErrAccess       = errors.New("ibex: the region does not allow the access")
)

// Block pairs a local buffer with as many bytes of a region.
type Block struct {
	Buf    []byte
	Offset int
}

// Access describes an operation on a rank's region.
type Access struct {
	// Verb is wire.Get, Put, Add or CompareSwap.
	Verb wire.Kind
	Rank int
	Key  wire.Key

	// The operands of an atomic. Old, unless nil, gets what the word held.
	Offset           int
	Operand, Compare int64
	Old              *int64
}

func (a *Access) atomic() bool { return a.Verb == wire.Add || a.Verb == wire.CompareSwap }

func (a *Access) needs() (link.Access, string) {
	switch a.Verb {
	case wire.Get:
		return link.AccessRead, "AccessRead"
	case wire.Put:
		return link.AccessWrite, "AccessWrite"
	}
	return link.AccessAtomic, "AccessAtomic"
}

// check refuses all that the key shows to be wrong, so none of it reaches a link.
func (a *Access) check(blocks []Block) error {
	switch need, name := a.needs(); {
	case a.Key.Region.Handle == 0:
		return fmt.Errorf("%w: the key is empty; get one from Region.Key", ErrInvalid)
	case link.Access(a.Key.Access)&need == 0:
		return fmt.Errorf("%w: it was exposed without %s", ErrAccess, name)
	case a.atomic():
		return a.checkRange(a.Offset, wordSize)
	}
	for i, b := range blocks {
		if err := a.checkRange(b.Offset, len(b.Buf)); err != nil {
			return fmt.Errorf("%w (block %d)", err, i)
		}
	}
	return nil
}

func (a *Access) checkRange(offset, n int) error {
	if offset < 0 || n > a.Key.Size-offset {
		return fmt.Errorf("%w: %d bytes at offset %d are outside its %d bytes", ErrAccess, n, offset, a.Key.Size)
	}
	return nil
}

// place is a position in a batch of blocks.
type place struct{ block, start int }

func (p place) before(q place) bool {
	return p.block < q.block || p.block == q.block && p.start < q.start
}

// access is an op's part in remote memory. It stays with the op's slot, for reuse.
type access struct {
	Access
	blocks []Block // none is empty; an atomic has one, for its word
	word   [wordSize]byte
	bytes  int

	next          place // the first byte of no piece yet
	asked, inLink int   // pieces under way, in frames and as the link's own
	begun         bool  // the target may have seen a piece

	halted bool  // it ends as soon as the link has let go of it
	err    error // with this, or else as cancelled
}

// at returns what is left of the block at p, and its offset in the region.
func (a *access) at(p place) ([]byte, int) {
	b := a.blocks[p.block]
	return b.Buf[p.start:], b.Offset + p.start
}

// StartAccess begins an access and returns its request. It keeps the blocks'
// buffers, but not the list.
func (c *Context) StartAccess(a *Access, blocks []Block) (Ref, error) {
	e := c.engine
	e.lock()
	defer e.unlock()
	o, err := c.startAccess(a, blocks)
	if err != nil {
		return Ref{}, err
	}
	return Ref{e, o.handle}, nil
}

// DoAccess runs an access to its end. When it returns, no buffer is in use.
func (c *Context) DoAccess(ctx context.Context, a *Access, blocks []Block) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	e := c.engine
	e.lock()
	defer e.unlock()
	o, err := c.startAccess(a, blocks)
	if err != nil {
		return err
	}
	defer e.release(o)
	return e.see(ctx, o).Err
}

func (c *Context) startAccess(spec *Access, blocks []Block) (*op, error) {
	e, s := c.engine, Spec{Rank: spec.Rank, Kind: update}
	if spec.Verb == wire.Get {
		s.Kind = fetch
	}
	if err := c.check(&s); err != nil {
		return nil, err
	}
	if err := spec.check(blocks); err != nil {
		return nil, err
	}
	o, err := e.newOp(s.Kind)
	if err != nil {
		return nil, err
	}
	o.Spec, o.context, o.phase = s, c, accessing
	o.describe(spec, blocks)
	ch := c.channelTo(s.Rank)
	e.begin(o, ch)
	switch {
	case ch.peer.gone != nil:
		o.halt(ch.peerError())
	case o.access.bytes > 0:
		ch.peer.remoteMemory().enqueue(o)
	}
	e.settleAccess(o)
	e.pumpSoon()
	return o, nil
}

func (o *op) describe(spec *Access, blocks []Block) {
	if o.access == nil {
		o.access = new(access)
	}
	a := o.access
	a.Access = *spec
	if a.atomic() {
		blocks = []Block{{a.word[:], a.Offset}}
	}
	for _, b := range blocks {
		if len(b.Buf) > 0 {
			a.blocks, a.bytes = append(a.blocks, b), a.bytes+len(b.Buf)
		}
	}
}

// halt starts no more pieces of o. The first cause counts.
func (o *op) halt(err error) {
	if a := o.access; !a.halted {
		a.halted, a.err = true, err
		o.node.unlink()
	}
}

// settleAccess completes o if nothing is left to wait for.
func (e *Engine) settleAccess(o *op) {
	a := o.access
	status := Status{Source: o.Rank, Bytes: a.bytes}
	switch {
	case a.inLink > 0:
		return
	case a.halted:
		status = o.unfinished(a.err)
	case a.asked > 0 || o.node.linked():
		return
	}
	clear(a.blocks)
	*a = access{blocks: a.blocks[:0]}
	e.complete(o, status)
}

// cancelAccess drops a Get at any point. What changes the region is finished
// once begun, so that its caller knows whether it happened.
func (e *Engine) cancelAccess(o *op, err error) {
	a := o.access
	stoppable := o.Kind == fetch || !a.begun
	if stoppable {
		o.halt(err)
	}
	if !o.impatient && (!stoppable || a.inLink > 0) {
		o.impatient = true
		o.channel.peer.watchForStall()
	}
	e.settleAccess(o)
}

// failAccess is failOps for an access.
func (p *peer) failAccess(o *op) {
	o.halt(o.channel.peerError())
	if p.conn == nil {
		o.access.inLink = 0
	}
	p.engine.settleAccess(o)
}

// noteLostUpdate is noteUndelivered for a Put or an atomic.
func (e *Engine) noteLostUpdate(o *op) {
	if o.status.Err != nil {
		e.keepFailure(o, fmt.Errorf("a Put or an atomic failed: %w", o.status.Err))
	}
}

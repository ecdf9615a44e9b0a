package session

import (
	"context"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/rndv"
)

// Block pairs a local buffer with as many bytes of a region:
//
//	Buf []byte  what a Get fills, or a Put copies
//	Offset int  where those bytes start in the region
type Block = rndv.Block

// Get fills the blocks from the region that rank exposed under key.
//
// These rules hold for all accesses. When a blocking call returns, for any
// reason, its buffers are the caller's again; after an error, what a Get's hold
// is unspecified. Accesses that are pending together, like the blocks of one
// batch, happen in any order. A batch of no bytes succeeds without asking the owner.
func (c *Comm) Get(ctx context.Context, rank int, key Key, blocks ...Block) error {
	return c.access(ctx, rndv.Access{Verb: wire.Get, Rank: rank, Key: key.key}, blocks)
}

// Iget starts a Get. The buffers must not be used until the request completes,
// but the list of blocks is free at once. The status has the owner's rank as its
// Source, and the bytes of all the blocks.
func (c *Comm) Iget(rank int, key Key, blocks ...Block) (Request, error) {
	return c.startAccess(rndv.Access{Verb: wire.Get, Rank: rank, Key: key.key}, blocks)
}

// Put copies the blocks into the region. Success means that they are in its
// owner's memory. If ctx ends first nothing is written, unless writing had begun:
// the Put is then finished. After any other error, any part may have been written.
func (c *Comm) Put(ctx context.Context, rank int, key Key, blocks ...Block) error {
	return c.access(ctx, rndv.Access{Verb: wire.Put, Rank: rank, Key: key.key}, blocks)
}

// Iput starts a Put. The buffers must not change until the request completes.
func (c *Comm) Iput(rank int, key Key, blocks ...Block) (Request, error) {
	return c.startAccess(rndv.Access{Verb: wire.Put, Rank: rank, Key: key.key}, blocks)
}

// FetchAndAdd adds delta to the int64 at offset, which lies on an 8-byte boundary
// of its owner's memory, and returns what it held before. It is atomic against
// all peers' atomics and the owner's sync/atomic, but not against a Get or a Put.
// If ctx ends first, it is dropped or finished as a Put is.
func (c *Comm) FetchAndAdd(ctx context.Context, rank int, key Key, offset int, delta int64) (old int64, err error) {
	err = c.access(ctx, add(rank, key, offset, delta, &old), nil)
	return old, err
}

// IfetchAndAdd starts a FetchAndAdd. *old is in use until the request completes,
// and old may be nil.
func (c *Comm) IfetchAndAdd(rank int, key Key, offset int, delta int64, old *int64) (Request, error) {
	return c.startAccess(add(rank, key, offset, delta, old), nil)
}

// CompareAndSwap sets the int64 at offset to value if it holds expected, and
// returns what it held before. The rules are those of [Comm.FetchAndAdd].
func (c *Comm) CompareAndSwap(ctx context.Context, rank int, key Key, offset int, expected, value int64) (old int64, err error) {
	err = c.access(ctx, compareSwap(rank, key, offset, expected, value, &old), nil)
	return old, err
}

// IcompareAndSwap starts a CompareAndSwap, with old as for [Comm.IfetchAndAdd].
func (c *Comm) IcompareAndSwap(rank int, key Key, offset int, expected, value int64, old *int64) (Request, error) {
	return c.startAccess(compareSwap(rank, key, offset, expected, value, old), nil)
}

func add(rank int, key Key, offset int, delta int64, old *int64) rndv.Access {
	return rndv.Access{Verb: wire.Add, Rank: rank, Key: key.key, Offset: offset, Operand: delta, Old: old}
}

func compareSwap(rank int, key Key, offset int, expected, value int64, old *int64) rndv.Access {
	return rndv.Access{Verb: wire.CompareSwap, Rank: rank, Key: key.key, Offset: offset, Operand: value, Compare: expected, Old: old}
}

func (c *Comm) access(ctx context.Context, a rndv.Access, blocks []Block) error {
	if err := c.enterBlocks(a.Verb, blocks); err != nil {
		return err
	}
	defer c.session.gate.Leave()
	return c.context.DoAccess(ctx, &a, blocks)
}

func (c *Comm) startAccess(a rndv.Access, blocks []Block) (Request, error) {
	if err := c.enterBlocks(a.Verb, blocks); err != nil {
		return Request{}, err
	}
	defer c.session.gate.Leave()
	r, err := c.context.StartAccess(&a, blocks)
	return Request(r), err
}

// enterBlocks is enter for a batch.
func (c *Comm) enterBlocks(verb wire.Kind, blocks []Block) error {
	for _, b := range blocks {
		if err := c.checkMemory(b.Buf, verb == wire.Get); err != nil {
			return err
		}
	}
	return c.session.gate.Enter()
}

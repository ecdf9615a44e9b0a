package session

import (
	"context"
	"slices"

	"github.com/ibex-rdma/ibex/rndv"
)

// Barrier returns once every member has called it.
//
// Like any collective it fails on every member if one is gone, and one that
// gives up because its ctx ended fails the communicator with [ErrCommFailed].
func (c *Comm) Barrier(ctx context.Context) error {
	return c.collective(func(k rndv.Collective) error { return c.barrier(ctx, k) })
}

// collective runs this member's part of the communicator's next collective.
func (c *Comm) collective(run func(rndv.Collective) error) error {
	if err := c.session.gate.Enter(); err != nil {
		return err
	}
	defer c.session.gate.Leave()
	k, err := c.context.BeginCollective()
	if err != nil {
		return err
	}
	return k.End(run(k))
}

// barrier is an allgather of nothing.
func (c *Comm) barrier(ctx context.Context, k rndv.Collective) error {
	_, err := c.allgather(ctx, k, nil)
	return err
}

// allgather returns every member's block, in rank order. Each round doubles
// what a member knows, starting from its own block (Bruck's algorithm).
func (c *Comm) allgather(ctx context.Context, k rndv.Collective, mine []byte) ([]byte, error) {
	size, block := c.Size(), len(mine)
	known := make([]byte, size*block)
	copy(known, mine)
	for have := 1; have < size; have *= 2 {
		n := min(have, size-have) * block
		_, err := c.context.Exchange(ctx,
			k.Send(known[:n], (c.rank-have+size)%size),
			k.Recv(known[have*block:][:n], (c.rank+have)%size))
		if err != nil {
			return nil, err
		}
	}
	rankZero := (size - c.rank) * block
	return slices.Concat(known[rankZero:], known[:rankZero]), nil
}

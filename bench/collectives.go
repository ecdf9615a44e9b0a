package bench

import (
	"context"

	"github.com/ibex-rdma/ibex/session"
)

// These loops are timed, under the same rule as those in traffic.go.

func (p *pair) barrier(int) loop {
	return func(ctx context.Context, rounds int) error {
		for range rounds {
			if err := p.comm.Barrier(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

func (p *pair) bcast(size int) loop {
	buf, rank := p.pool[:size], p.comm.Rank()
	return func(ctx context.Context, rounds int) error {
		for round := range rounds {
			setStamp(buf, round+rank)
			if err := session.Bcast(ctx, p.comm, buf, 0); err != nil {
				return err
			}
			if err := checkStamp(buf, round); err != nil {
				return err
			}
		}
		return nil
	}
}

func (p *pair) allgather(size int) loop { return p.fromAll(session.Allgather[byte], 1, size) }

func (p *pair) alltoall(size int) loop { return p.fromAll(session.Alltoall[byte], p.comm.Size(), size) }

// fromAll runs a collective that takes inputs blocks, and returns one from each rank.
func (p *pair) fromAll(collective func(context.Context, *session.Comm, []byte, []byte) error, inputs, size int) loop {
	rank, ranks := p.comm.Rank(), p.comm.Size()
	blocks := p.buffers(inputs+ranks, size)
	in, out := p.pool[:inputs*size], p.pool[inputs*size:][:ranks*size]
	return func(ctx context.Context, rounds int) error {
		for round := range rounds {
			for _, block := range blocks[:inputs] {
				setStamp(block, round+rank)
			}
			if err := collective(ctx, p.comm, in, out); err != nil {
				return err
			}
			if err := checkStamps(blocks[inputs:], round); err != nil {
				return err
			}
		}
		return nil
	}
}

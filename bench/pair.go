package bench

import (
	"context"
	"time"

	"github.com/ibex-rdma/ibex/session"
)

// ackTag may equal a workload's tag: data that is tagged this high flows the
// other way, or in a workload without acknowledgements.
const ackTag = 30000

// pair is one rank's side of a benchmark. Ranks 2i and 2i+1 talk to each other.
type pair struct {
	comm    *session.Comm // the workloads' messages
	control *session.Comm // the same ranks, for bookkeeping
	peer    int
	leads   bool   // the even rank sends first, and the odd one answers
	pool    []byte // every workload cuts its buffers from the start of this
}

func newPair(ctx context.Context, world *session.Comm, pool []byte) (*pair, error) {
	control, err := world.Dup(ctx)
	if err != nil {
		return nil, err
	}
	peer := (world.Rank() ^ 1) % world.Size() // the last of an odd number looks at its route to rank 0
	return &pair{comm: world, control: control, peer: peer, leads: world.Rank()%2 == 0, pool: pool}, nil
}

// buffers cuts n adjacent buffers from the pool.
func (p *pair) buffers(n, size int) [][]byte {
	bufs := make([][]byte, n)
	for i := range bufs {
		bufs[i] = p.pool[i*size:][:size]
	}
	return bufs
}

// acknowledge passes an empty message to the leader.
func (p *pair) acknowledge(ctx context.Context) error {
	if !p.leads {
		return p.comm.Send(ctx, nil, p.peer, ackTag)
	}
	_, err := p.comm.Recv(ctx, nil, p.peer, ackTag)
	return err
}

// gather shows rank 0 a short message from each other rank.
func (p *pair) gather(ctx context.Context, mine []byte, each func([]byte)) error {
	if p.control.Rank() != 0 {
		return p.control.Send(ctx, mine, 0, 0)
	}
	var buf [64]byte
	for rank := 1; rank < p.control.Size(); rank++ {
		status, err := p.control.Recv(ctx, buf[:], rank, 0)
		if err != nil {
			return err
		}
		each(buf[:status.Bytes])
	}
	return nil
}

// slowest gives every rank the longest of their times.
func (p *pair) slowest(ctx context.Context, mine time.Duration) (time.Duration, error) {
	longest := []time.Duration{mine}
	err := p.control.Allreduce(ctx, longest, longest, session.Max)
	return longest[0], err
}

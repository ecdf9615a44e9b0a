package bench

import (
	"context"
	"slices"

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
			if err := p.comm.Bcast(ctx, buf, 0); err != nil {
				return err
			}
			if err := checkStamp(buf, round); err != nil {
				return err
			}
		}
		return nil
	}
}

func (p *pair) allgather(size int) loop {
	return p.moveBlocks(p.comm.Allgather[byte], 1, p.comm.Size(), size)
}

func (p *pair) alltoall(size int) loop {
	return p.moveBlocks(p.comm.Alltoall[byte], p.comm.Size(), p.comm.Size(), size)
}

func (p *pair) alltoallv(size int) loop {
	counts := slices.Repeat([]int{size}, p.comm.Size())
	return p.moveBlocks(func(ctx context.Context, in, out []byte) error {
		return p.comm.Alltoallv(ctx, in, out, counts, counts)
	}, len(counts), len(counts), size)
}

func (p *pair) gatherBlocks(size int) loop {
	return p.moveBlocks(func(ctx context.Context, in, out []byte) error {
		return p.comm.Gather(ctx, in, out, 0)
	}, 1, p.atRoot(p.comm.Size()), size)
}

func (p *pair) scatter(size int) loop {
	return p.moveBlocks(func(ctx context.Context, in, out []byte) error {
		return p.comm.Scatter(ctx, in, out, 0)
	}, p.atRoot(p.comm.Size()), 1, size)
}

// atRoot is a number of blocks that only rank 0 has.
func (p *pair) atRoot(blocks int) int {
	if p.comm.Rank() != 0 {
		return 0
	}
	return blocks
}

// moveBlocks runs a collective whose i-th output comes from rank i.
func (p *pair) moveBlocks(collective func(context.Context, []byte, []byte) error, inputs, outputs, size int) loop {
	rank, blocks := p.comm.Rank(), p.buffers(inputs+outputs, size)
	in, out := p.pool[:inputs*size], p.pool[inputs*size:][:outputs*size]
	return func(ctx context.Context, rounds int) error {
		for round := range rounds {
			for _, block := range blocks[:inputs] {
				setStamp(block, round+rank)
			}
			if err := collective(ctx, in, out); err != nil {
				return err
			}
			if err := checkStamps(blocks[inputs:], round); err != nil {
				return err
			}
		}
		return nil
	}
}

func (p *pair) allreduce(size int) loop {
	return p.sumBlocks(func(ctx context.Context, in, out []float64) error {
		return p.comm.Allreduce(ctx, in, out, session.Sum)
	}, 1, 1, size)
}

func (p *pair) iallreduce(size int) loop {
	return p.sumBlocks(func(ctx context.Context, in, out []float64) error {
		request, err := p.comm.Iallreduce(ctx, in, out, session.Sum)
		if err == nil {
			_, err = request.Wait(ctx)
		}
		return err
	}, 1, 1, size)
}

func (p *pair) reduce(size int) loop {
	return p.sumBlocks(func(ctx context.Context, in, out []float64) error {
		return p.comm.Reduce(ctx, in, out, session.Sum, 0)
	}, 1, p.atRoot(1), size)
}

func (p *pair) reduceScatter(size int) loop {
	return p.sumBlocks(func(ctx context.Context, in, out []float64) error {
		return p.comm.ReduceScatter(ctx, in, out, nil, session.Sum)
	}, p.comm.Size(), 1, size)
}

// sumBlocks runs a sum over all ranks. The first element of each block is its stamp.
func (p *pair) sumBlocks(sum func(ctx context.Context, in, out []float64) error, inputs, outputs, size int) loop {
	block, ranks := size/stampSize, p.comm.Size()
	floats, viewErr := session.View[float64](p.pool[:(inputs+outputs)*block*stampSize])
	if viewErr != nil {
		return func(context.Context, int) error { return viewErr }
	}
	in, out := floats[:inputs*block], floats[inputs*block:]
	// Other workloads leave stamps here that would be subnormal numbers, and slow to add.
	for i := range in {
		in[i] = 1
	}
	return func(ctx context.Context, rounds int) error {
		for round := range rounds {
			for i := range inputs {
				in[i*block] = float64(round)
			}
			if err := sum(ctx, in, out); err != nil {
				return err
			}
			if want := round * ranks; outputs > 0 && out[0] != float64(want) {
				return &stampError{int(out[0]), want}
			}
		}
		return nil
	}
}

func (p *pair) dup(int) loop { return newComms(p.comm.Dup) }

func (p *pair) split(int) loop {
	return newComms(func(ctx context.Context) (*session.Comm, error) { return p.comm.Split(ctx, 0, -p.comm.Rank()) })
}

// newComms uses each communicator once, so that no part of making it can be put off.
func newComms(create func(context.Context) (*session.Comm, error)) loop {
	return eachRound(func(ctx context.Context, _ int) error {
		comm, err := create(ctx)
		if err != nil {
			return err
		}
		defer comm.Free()
		return comm.Barrier(ctx)
	})
}

func (*pair) newSession(int) loop {
	return eachRound(func(ctx context.Context, _ int) error {
		s, err := session.Init(ctx, session.Options{Name: "ib_bench init"})
		if err != nil {
			return err
		}
		defer s.Free()
		if err := newComms(s.World)(ctx, 1); err != nil {
			return err
		}
		return s.Finalize(ctx)
	})
}

// Jacobi finds the steady temperature of a plate whose edges are held fixed.
// Each rank relaxes a band of rows, and trades the outermost with its neighbours.
// Run it alone, or with "ibex run -n 4".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"

	"github.com/ibex-rdma/ibex/session"
)

// tolerance is how far from the true temperature a point may end.
const tolerance = 1e-3

func main() {
	side := flag.Int("side", 48, "points along each side of the plate, without its edges")
	flag.Parse()
	if err := run(context.Background(), *side); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, side int) error {
	s, err := session.Init(ctx, session.Options{})
	if err != nil {
		return err
	}
	defer s.Free()
	world, err := s.World(ctx)
	if err != nil {
		return err
	}
	if side < world.Size() {
		return fmt.Errorf("-side is %d; it must be at least the number of ranks, %d", side, world.Size())
	}

	b := newBand(side, world.Rank(), world.Size())
	sweeps, err := solve(ctx, world, b)
	if err != nil {
		return err
	}
	worst := []float64{b.worstError()}
	if err := world.Allreduce(ctx, worst, worst, session.Max); err != nil {
		return err
	}
	if math.IsNaN(worst[0]) || worst[0] > tolerance {
		return fmt.Errorf("wrong result: a point is off by %g", worst[0])
	}
	if world.Rank() == 0 {
		fmt.Printf("converged in %d sweeps; the worst point is off by %g\n", sweeps, worst[0])
	}
	return s.Finalize(ctx)
}

// solve sweeps until the change, on every rank, is small enough to prove that
// the error is within the tolerance.
func solve(ctx context.Context, world *session.Comm, b *band) (sweeps int, err error) {
	enough := tolerance / float64((b.side+1)*(b.side+1))
	for change := []float64{math.Inf(1)}; change[0] > enough; sweeps++ {
		if err := tradeHalos(ctx, world, b); err != nil {
			return 0, err
		}
		change[0] = b.sweep()
		if err := world.Allreduce(ctx, change, change, session.Max); err != nil {
			return 0, err
		}
	}
	return sweeps, nil
}

// tradeHalos sends the band's first and last rows, and receives those beyond them.
func tradeHalos(ctx context.Context, world *session.Comm, b *band) error {
	var reqs []session.Request
	last := len(b.rows) - 1
	for _, edge := range []struct{ neighbour, mine, halo int }{
		{world.Rank() - 1, 1, 0},
		{world.Rank() + 1, last - 1, last},
	} {
		if edge.neighbour < 0 || edge.neighbour == world.Size() {
			continue
		}
		recv, recvErr := world.Irecv(session.Bytes(b.rows[edge.halo]), edge.neighbour, 0)
		send, sendErr := world.Isend(session.Bytes(b.rows[edge.mine]), edge.neighbour, 0)
		if err := errors.Join(recvErr, sendErr); err != nil {
			return err
		}
		reqs = append(reqs, recv, send)
	}
	return session.WaitAll(ctx, reqs, nil)
}

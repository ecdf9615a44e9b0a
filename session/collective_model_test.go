package session_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/ibex-rdma/ibex/internal/collective"
	"github.com/ibex-rdma/ibex/session"
)

// affine is the map x*Scale + Shift. Its size divides none of the limits.
type affine struct{ Scale, Shift, Weight uint32 }

const affineSize = 12

// compose is associative, and gives another result for any other order.
func compose(f, g affine) affine {
	return affine{f.Scale * g.Scale, f.Shift*g.Scale + g.Shift, f.Weight + g.Weight}
}

func addFields(f, g affine) affine {
	return affine{f.Scale + g.Scale, f.Shift + g.Shift, f.Weight + g.Weight}
}

// affines returns elements that differ with their position and with seed.
func affines(n, seed int) []affine {
	s, word := make([]affine, n), uint64(seed)*0x9e3779b97f4a7c15+1
	for i := range s {
		word = word*6364136223846793005 + 1442695040888963407
		s[i] = affine{uint32(word>>32) | 1, uint32(word >> 16), uint32(word >> 24)}
	}
	return s
}

// scenario is one collective over all ranks, with its serial reference.
type scenario struct {
	name        collective.Name
	ranks, root int
	ordered     bool
	// count gives the elements that go from one rank to another. It ignores
	// whichever of the two the collective does not let it depend on.
	count func(from, to int) int
}

func uniform(n int) func(from, to int) int { return func(int, int) int { return n } }

func (s scenario) block(from, to int) []affine {
	switch s.name {
	case collective.Bcast, collective.Reduce, collective.Allreduce, collective.Allgather, collective.Allgatherv:
		to = 0
	}
	return affines(s.count(from, to), from<<8|to)
}

func (s scenario) op() func(f, g affine) affine {
	if s.ordered {
		return compose
	}
	return addFields
}

// arguments are one rank's, and what its out must then hold.
type arguments struct {
	in, out, want       []affine
	inCounts, outCounts []int
	op                  session.Op[affine]
	root                int
	result              []affine // out, or in place the part of it that is the output
}

func (s scenario) arguments(me int, inPlace bool) arguments {
	a := arguments{root: s.root, op: session.NewCommutativeOp(s.op())}
	if s.ordered {
		a.op = session.NewOp(s.op())
	}
	var sent, received, reduced []affine
	for peer := range s.ranks {
		to, from := s.block(me, peer), s.block(peer, me)
		sent, a.inCounts = append(sent, to...), append(a.inCounts, len(to))
		received, a.outCounts = append(received, from...), append(a.outCounts, len(from))
		if peer == 0 {
			reduced = from
		} else if s.reduces() {
			for i := range reduced {
				reduced[i] = s.op()(reduced[i], from[i])
			}
		}
	}
	var inAt, outAt int // where this rank's block lies in the longer buffer
	switch s.name {
	case collective.Bcast:
		a.want = s.block(s.root, me)
		a.in, inPlace = s.block(me, me), true
	case collective.Reduce, collective.Allreduce:
		a.in, a.want = s.block(me, me), reduced
	case collective.ReduceScatter:
		a.in, a.want, outAt = sent, reduced, total(a.inCounts[:me])
	case collective.Gather, collective.Gatherv, collective.Allgather, collective.Allgatherv:
		a.in, a.want, inAt = s.block(me, s.root), received, total(a.outCounts[:me])
	case collective.Scatter, collective.Scatterv:
		a.in, a.want, outAt = sent, s.block(s.root, me), total(a.inCounts[:me])
	case collective.Alltoall, collective.Alltoallv:
		a.in, a.want = sent, received
		inPlace = inPlace && slices.Equal(a.inCounts, a.outCounts)
	}
	if me != s.root {
		switch s.name {
		case collective.Reduce, collective.Gather, collective.Gatherv:
			a.want, a.outCounts, inPlace = nil, nil, false
		case collective.Scatter, collective.Scatterv:
			a.in, a.inCounts, inPlace = nil, nil, false
		}
	}
	a.out = make([]affine, len(a.want))
	a.result = a.out
	if inPlace {
		both := make([]affine, max(len(a.in), len(a.want)))
		copy(both[inAt:], a.in)
		a.in, a.out, a.result = both, both, both[outAt:][:len(a.want)]
	}
	return a
}

func (s scenario) reduces() bool {
	return s.name == collective.Reduce || s.name == collective.Allreduce || s.name == collective.ReduceScatter
}

func total(counts []int) (n int) {
	for _, count := range counts {
		n += count
	}
	return n
}

func (a arguments) call(ctx context.Context, c *session.Comm, name collective.Name) error {
	switch name {
	case collective.Bcast:
		return c.Bcast(ctx, a.out, a.root)
	case collective.Reduce:
		return c.Reduce(ctx, a.in, a.out, a.op, a.root)
	case collective.Allreduce:
		return c.Allreduce(ctx, a.in, a.out, a.op)
	case collective.ReduceScatter:
		return c.ReduceScatter(ctx, a.in, a.out, a.inCounts, a.op)
	case collective.Gather:
		return c.Gather(ctx, a.in, a.out, a.root)
	case collective.Gatherv:
		return c.Gatherv(ctx, a.in, a.out, a.outCounts, a.root)
	case collective.Scatter:
		return c.Scatter(ctx, a.in, a.out, a.root)
	case collective.Scatterv:
		return c.Scatterv(ctx, a.in, a.out, a.inCounts, a.root)
	case collective.Allgather:
		return c.Allgather(ctx, a.in, a.out)
	case collective.Allgatherv:
		return c.Allgatherv(ctx, a.in, a.out, a.outCounts)
	case collective.Alltoall:
		return c.Alltoall(ctx, a.in, a.out)
	case collective.Alltoallv:
		return c.Alltoallv(ctx, a.in, a.out, a.inCounts, a.outCounts)
	}
	return c.Barrier(ctx)
}

func (a arguments) start(ctx context.Context, c *session.Comm, name collective.Name) (session.Request, error) {
	switch name {
	case collective.Bcast:
		return c.Ibcast(ctx, a.out, a.root)
	case collective.Reduce:
		return c.Ireduce(ctx, a.in, a.out, a.op, a.root)
	case collective.Allreduce:
		return c.Iallreduce(ctx, a.in, a.out, a.op)
	case collective.ReduceScatter:
		return c.IreduceScatter(ctx, a.in, a.out, a.inCounts, a.op)
	case collective.Gather:
		return c.Igather(ctx, a.in, a.out, a.root)
	case collective.Gatherv:
		return c.Igatherv(ctx, a.in, a.out, a.outCounts, a.root)
	case collective.Scatter:
		return c.Iscatter(ctx, a.in, a.out, a.root)
	case collective.Scatterv:
		return c.Iscatterv(ctx, a.in, a.out, a.inCounts, a.root)
	case collective.Allgather:
		return c.Iallgather(ctx, a.in, a.out)
	case collective.Allgatherv:
		return c.Iallgatherv(ctx, a.in, a.out, a.outCounts)
	case collective.Alltoall:
		return c.Ialltoall(ctx, a.in, a.out)
	case collective.Alltoallv:
		return c.Ialltoallv(ctx, a.in, a.out, a.inCounts, a.outCounts)
	}
	return c.Ibarrier(ctx)
}

// style is how a rank makes its call, which need not be as the others do.
type style struct{ InPlace, NonBlocking bool }

// play makes one rank's call, and compares the result with the reference.
func (s scenario) play(ctx context.Context, c *session.Comm, how style) error {
	a := s.arguments(c.Rank(), how.InPlace)
	input := slices.Clone(session.Bytes(a.in))
	var err error
	if how.NonBlocking {
		var r session.Request
		if r, err = a.start(ctx, c, s.name); err == nil {
			clear(a.inCounts)
			clear(a.outCounts)
			_, err = r.Wait(ctx)
		}
	} else {
		err = a.call(ctx, c, s.name)
	}
	switch separate := len(a.in) == 0 || len(a.out) == 0 || &a.in[0] != &a.out[0]; {
	case err != nil:
		return err
	case string(session.Bytes(a.result)) != string(session.Bytes(a.want)):
		return fmt.Errorf("%v gave rank %d a wrong result", s.name, c.Rank())
	case separate && string(input) != string(session.Bytes(a.in)):
		return fmt.Errorf("%v changed the input of rank %d", s.name, c.Rank())
	}
	return nil
}

// everyCollective lists those that take data.
func everyCollective() (names []collective.Name) {
	for name := collective.Bcast; name <= collective.Alltoallv; name++ {
		names = append(names, name)
	}
	return names
}

// firstRanks makes a new communicator over the first n ranks of a job.
func firstRanks(t testing.TB, ranks []rank, n int) []*session.Comm {
	members := make([]int, n)
	for i := range members {
		members[i] = i
	}
	comms := make([]*session.Comm, n)
	for i, r := range ranks[:n] {
		comms[i] = must(r.Create(context.Background(), must(r.Group().Include(members...))(t)))(t)
	}
	return comms
}

// atOnce runs f on every communicator at once, and returns the errors by index.
func atOnce(comms []*session.Comm, f func(c *session.Comm) error) []error {
	errs := make([]error, len(comms))
	var wg sync.WaitGroup
	for i, c := range comms {
		wg.Go(func() { errs[i] = f(c) })
	}
	wg.Wait()
	return errs
}

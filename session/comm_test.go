package session_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

func worldRanks(t *testing.T, r rank, g session.Group) []int {
	ranks := make([]int, g.Size())
	for i := range ranks {
		ranks[i] = i
	}
	return must(g.Translate(ranks, r.Group()))(t)
}

func TestGroups(t *testing.T) {
	ranks, ctx := newJob(t, "shm", 5).open(t), testContext(t)
	r := ranks[3]
	all := r.Group()
	for set, want := range map[string][]int{session.WorldSet: {0, 1, 2, 3, 4}, "MPI://self": {3}, session.HostSet: {0, 1, 2, 3, 4}} {
		assert.Equal(t, want, worldRanks(t, r, must(r.session.Group(ctx, set))(t)), set)
	}
	x, y := must(all.Include(4, 1, 3))(t), must(all.Exclude(4, 0))(t)
	assert.Equal(t, []int{4, 1, 3}, worldRanks(t, r, x))
	assert.Equal(t, []int{1, 2, 3}, worldRanks(t, r, y))
	assert.Equal(t, []int{4, 1, 3, 2}, worldRanks(t, r, must(x.Union(y))(t)))
	assert.Equal(t, []int{1, 3}, worldRanks(t, r, must(x.Intersection(y))(t)))
	assert.Equal(t, []int{4}, worldRanks(t, r, must(x.Difference(y))(t)))
	assert.Equal(t, []int{session.Undefined, 0}, must(x.Translate([]int{0, 1}, y))(t))
	assert.Equal(t, 2, x.Rank())
	assert.Equal(t, session.Undefined, must(x.Difference(y))(t).Rank())
	assert.True(t, must(session.Group{}.Union(x))(t).Equal(x))
	assert.False(t, x.Equal(y))

	for name, err := range map[string]error{
		"unknown set":    errorOf(r.session.Group(ctx, "mpi://MOON")),
		"out of range":   errorOf(x.Include(3)),
		"twice":          errorOf(x.Exclude(1, 1)),
		"translate":      errorOf(x.Translate([]int{-1}, y)),
		"two sessions":   errorOf(x.Union(ranks[0].Group())),
		"foreign group":  errorOf(r.session.NewComm(ctx, ranks[0].Group(), "", nil)),
		"not a member":   errorOf(r.session.NewComm(ctx, must(all.Include(0))(t), "", nil)),
		"outside parent": errorOf(must(r.Create(ctx, x))(t).Create(ctx, y)),
		"negative color": errorOf(must(r.Dup(ctx))(t).Split(ctx, -2, 0)),
	} {
		assert.ErrorIs(t, err, session.ErrInvalid, name)
	}
}

func TestSplitOrdersByKeyAndCommunicates(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		together(t, newJob(t, link, 5).open(t), func(t *testing.T, r rank) {
			ctx := testContext(t)
			color := []int{0, 7, 0, session.Undefined, 0}[r.Rank()]
			comm := must(r.Split(ctx, color, []int{1, 0, -1, 0, 1}[r.Rank()]))(t)
			if color == session.Undefined {
				require.Nil(t, comm)
				return
			}
			members := map[int][]int{0: {2, 0, 4}, 7: {1}}[color]
			require.Equal(t, members, worldRanks(t, r, comm.Group()))

			in, n := make([]byte, 1), comm.Size()
			status := must(comm.SendRecv(ctx, []byte{byte(r.Rank())}, (comm.Rank()+1)%n, 0, in, session.AnySource, 0))(t)
			assert.Equal(t, (comm.Rank()+n-1)%n, status.Source)
			assert.EqualValues(t, members[status.Source], in[0])
			require.NoError(t, comm.Disconnect(ctx))
		})
	})
}

func TestBadSplitKindStrandsNobody(t *testing.T) {
	together(t, newJob(t, "shm", 2).open(t), func(t *testing.T, r rank) {
		err := errorOf(r.SplitType(testContext(t), session.SplitKind(7*r.Rank()), 0, nil))
		require.ErrorIs(t, err, []error{session.ErrCommFailed, session.ErrInvalid}[r.Rank()])
		assert.ErrorContains(t, err, "split kind 7")
	})
}

func TestCommunicatorsAreIsolated(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		comms := func(r rank, tags ...string) map[string]*session.Comm {
			made := map[string]*session.Comm{"world": r.Comm, "dup": must(r.Dup(ctx))(t), "second dup": must(r.Dup(ctx))(t)}
			made["dup of dup"] = must(made["dup"].Dup(ctx))(t)
			for _, tag := range tags {
				made[tag] = must(r.session.NewComm(ctx, r.Group(), tag, nil))(t)
			}
			return made
		}
		// One end is done with its communicators before the other has made them.
		for name, comm := range comms(a, "x", "y", "") {
			require.NoError(t, comm.Send(ctx, []byte(name), 1, 0))
			if comm != a.Comm {
				comm.Free()
			}
		}
		for name, comm := range comms(b, "", "y", "x") {
			buf := make([]byte, 20)
			assert.Equal(t, name, string(buf[:must(comm.Recv(ctx, buf, session.AnySource, session.AnyTag))(t).Bytes]))
		}
	})
}

func TestFreedCommunicator(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		for seed := range 3 { // channel numbers come round again
			from, to := must(a.Dup(ctx))(t), must(b.Dup(ctx))(t)
			in := make([]byte, large)
			recv := must(to.Irecv(in, 0, 0))(t)
			to.Free()
			to.Free()
			require.ErrorIs(t, errorOf(to.Irecv(nil, 0, 0)), session.ErrClosed)
			require.ErrorIs(t, errorOf(to.Dup(ctx)), session.ErrClosed)
			require.ErrorIs(t, to.Barrier(ctx), session.ErrClosed)

			require.NoError(t, from.Send(ctx, pattern(large, seed), 1, 0))
			must(recv.Wait(ctx))(t)
			requirePattern(t, in, seed)
			require.ErrorIs(t, from.Send(ctx, in, 1, 0), session.ErrPeerClosed, "nothing can ever receive this")
			from.Free()
		}
		a.Free()
		b.Free()
		connect(t, world(t, a.session), world(t, b.session))
	})
}

func TestBarrierHoldsEveryoneAndMatchesNoMessage(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		const size, rounds = 5, 20
		var entered atomic.Int32
		together(t, newJob(t, link, size).open(t), func(t *testing.T, r rank) {
			wildcard := must(r.Irecv(nil, session.AnySource, session.AnyTag))(t)
			for round := range int32(rounds) {
				entered.Add(1)
				require.NoError(t, r.Barrier(testContext(t)))
				require.GreaterOrEqual(t, entered.Load(), (round+1)*size)
			}
			requirePending(t, wildcard)
		})
	})
}

func TestAbandonedCollectiveFailsTheCommunicator(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		ranks, ctx := newJob(t, link, 4).open(t), testContext(t)
		require.ErrorIs(t, ranks[2].Barrier(soon(t)), context.DeadlineExceeded)
		require.ErrorIs(t, ranks[2].Send(ctx, nil, 0, 0), session.ErrCommFailed)
		together(t, ranks, func(t *testing.T, r rank) {
			err := r.Barrier(ctx)
			require.ErrorIs(t, err, session.ErrCommFailed)
			assert.ErrorContains(t, err, "rank 2")
			require.NoError(t, must(r.session.NewComm(ctx, r.Group(), "again", nil))(t).Barrier(ctx))
		})
	})
}

func TestDisconnectWaitsForPendingOperations(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		in := make([]byte, large)
		reqs := []session.Request{must(a.Isend(pattern(large, 1), 1, 0))(t), must(b.Irecv(in, 0, 0))(t)}
		together(t, []rank{a, b}, func(t *testing.T, r rank) {
			require.NoError(t, r.Disconnect(ctx))
			_, done, err := reqs[r.Rank()].Test()
			require.NoError(t, err)
			assert.True(t, done)
			require.ErrorIs(t, r.Send(ctx, nil, 0, 0), session.ErrClosed)
			require.NoError(t, r.session.Finalize(ctx))
		})
		requirePattern(t, in, 1)
	})
}

package session_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

func TestInitWaitsForNobody(t *testing.T) {
	s := newJob(t, "shm", 3).init(t, 0)
	self := must(s.NewComm(testContext(t), must(s.Group(testContext(t), session.SelfSet))(t), "", nil))(t)
	transfer(t, rank{self, s}, rank{self, s}, make([]byte, large), make([]byte, large))
	require.ErrorIs(t, errorOf(s.World(soon(t))), context.DeadlineExceeded)
}

func TestFinalizeDeliversAndIsNoBarrier(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		const n = 100
		for tag := range n {
			must(a.Isend(pattern(8, tag), 1, tag))(t)
		}
		big := make([]byte, large)
		recv := must(b.Irecv(big, 0, n))(t)
		must(a.Isend(pattern(large, n), 1, n))(t)
		unmatched := must(a.Irecv(nil, 1, 0))(t)
		require.NoError(t, a.session.Finalize(ctx)) // b's program does nothing meanwhile

		assert.True(t, must(unmatched.Wait(ctx))(t).Canceled)
		require.ErrorIs(t, a.Send(ctx, nil, 1, 0), session.ErrClosed)
		require.ErrorIs(t, errorOf(a.session.World(ctx)), session.ErrClosed)
		a.session.Free()
		require.NoError(t, a.session.Finalize(ctx))

		must(recv.Wait(ctx))(t)
		requirePattern(t, big, n)
		for tag := range n {
			must(b.Recv(ctx, big[:8], 0, tag))(t)
			requirePattern(t, big[:8], tag)
		}
		for _, err := range []error{errorOf(b.Recv(ctx, nil, 0, 0)), b.SendSync(ctx, nil, 0, 0), b.Barrier(ctx)} {
			require.ErrorIs(t, err, session.ErrPeerClosed)
			requirePeerError(t, err, 0)
		}
		require.NoError(t, b.session.Finalize(ctx))
	})
}

func TestOverlappingSessionsFinalizeInAnyOrder(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		j, ctx := newJob(t, link, 3), testContext(t)
		var sessions [][]rank
		for _, j.Name = range []string{"", "", "library"} {
			sessions = append(sessions, j.open(t))
		}
		together(t, sessions[0], func(t *testing.T, r rank) {
			me, in := r.Rank(), make([]byte, 1)
			for i, ranks := range sessions {
				require.NoError(t, ranks[me].Send(ctx, []byte{byte(i)}, (me+1)%3, 0))
			}
			for i, ranks := range slices.Backward(sessions) {
				must(ranks[me].Recv(ctx, in, session.AnySource, session.AnyTag))(t)
				assert.EqualValues(t, i, in[0])
			}
			for i := range sessions {
				require.NoError(t, sessions[(i+me)%3][me].session.Finalize(ctx))
			}
		})
	})
}

func TestRankThatGivesUpEarlyFailsItsPeersReceives(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		ranks, ctx := newJob(t, link, 4).open(t), testContext(t)
		early := must(ranks[1].Irecv(nil, 0, 0))(t)
		wildcard := must(ranks[3].Irecv(nil, session.AnySource, 0))(t)
		require.NoError(t, ranks[0].session.Finalize(ctx))

		require.ErrorIs(t, errorOf(early.Wait(ctx)), session.ErrPeerClosed)
		require.ErrorIs(t, errorOf(ranks[2].Recv(ctx, nil, 0, 0)), session.ErrPeerClosed)
		together(t, ranks[1:], func(t *testing.T, r rank) { requirePeerError(t, r.Barrier(ctx), 0) })

		require.NoError(t, ranks[1].session.Finalize(ctx))
		connect(t, ranks[2], ranks[3])
		requirePending(t, wildcard)
		require.NoError(t, ranks[2].session.Finalize(ctx))
		require.ErrorIs(t, errorOf(wildcard.Wait(ctx)), session.ErrPeerClosed)
	})
}

func TestFinalizeReportsSendsThatNobodyReceives(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		must(a.Isend(make([]byte, large), 1, 0))(t)
		must(b.Isend(make([]byte, large), 0, 0))(t)
		together(t, []rank{a, b}, func(t *testing.T, r rank) {
			err := r.session.Finalize(ctx)
			require.ErrorIs(t, err, session.ErrPeerClosed)
			requirePeerError(t, err, 1-r.Rank())
		})
	})
}

func TestFinalizeNamesWhomItAwaited(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		ranks := newJob(t, link, 3).open(t)
		connect(t, ranks[0], ranks[2])
		send := must(ranks[0].Isend(make([]byte, large), 2, 0))(t)
		err := ranks[0].session.Finalize(soon(t))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		requirePeerError(t, err, 2)
		require.ErrorIs(t, awaitDone(t, ranks[0].session), context.DeadlineExceeded)
		requirePeerError(t, errorOf(send.Wait(testContext(t))), 2)
		require.ErrorIs(t, errorOf(ranks[2].Recv(testContext(t), nil, 0, 1)), session.ErrPeerClosed)
	})
}

func TestFreeCompletesPendingWorkByItself(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		const size = 16 << 20
		reply := make([]byte, 8)
		must(a.Isend(pattern(size, 1), 1, 0))(t)
		recv := must(a.Irecv(reply, session.AnySource, 0))(t)
		a.session.Free()
		require.ErrorIs(t, errorOf(a.Isend(nil, 1, 0)), session.ErrClosed)

		in := make([]byte, size)
		must(b.Recv(ctx, in, 0, 0))(t)
		requirePattern(t, in, 1)
		select {
		case <-a.session.Done():
			t.Fatal("the session ended with a receive pending")
		default:
		}
		require.NoError(t, b.Send(ctx, pattern(8, 2), 0, 0))
		require.NoError(t, b.session.Finalize(ctx))

		require.NoError(t, awaitDone(t, a.session))
		must(recv.Wait(ctx))(t)
		requirePattern(t, reply, 2)
	})
}

func TestFreeLingersOnlySoLong(t *testing.T) {
	for name, start := range map[string]func(rank) (session.Request, error){
		"receive": func(r rank) (session.Request, error) { return r.Irecv(nil, 1, 0) },
		"send":    func(r rank) (session.Request, error) { return r.Isend(make([]byte, large), 1, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			eachLink(t, func(t *testing.T, link string) {
				j := newJob(t, link, 2)
				j.Linger = 50 * time.Millisecond
				ranks := j.open(t)
				connect(t, ranks[0], ranks[1])
				req := must(start(ranks[0]))(t)
				ranks[0].session.Free()
				require.ErrorIs(t, awaitDone(t, ranks[0].session), session.ErrLinger)
				require.ErrorIs(t, errorOf(req.Wait(testContext(t))), session.ErrLinger)
			})
		})
	}
}

func TestAbortFailsEveryRankWithItsText(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		ranks, ctx := newJob(t, link, 4).open(t), testContext(t)
		connect(t, ranks[0], ranks[1])
		pending := []session.Request{
			must(ranks[0].Irecv(nil, 1, 0))(t),
			must(ranks[1].Isend(make([]byte, large), 0, 1))(t),
			must(ranks[2].Irecv(nil, session.AnySource, 0))(t),
			must(ranks[3].Irecv(nil, 2, 0))(t),
		}
		ranks[1].session.Abort(errors.New("disk full"))
		later := ranks[1].Send(ctx, nil, 0, 0)
		require.ErrorIs(t, later, session.ErrClosed)
		require.ErrorAs(t, later, new(*session.AbortError))
		for i, r := range ranks {
			for _, err := range []error{errorOf(pending[i].Wait(ctx)), r.session.Finalize(ctx)} {
				var abort *session.AbortError
				require.ErrorAs(t, err, &abort)
				assert.Equal(t, session.AbortError{Rank: 1, Text: "disk full"}, *abort)
				requirePeerError(t, err, 1)
			}
		}
	})
}

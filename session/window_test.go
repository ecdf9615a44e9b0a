package session_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

func TestWindowBetweenFences(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		const size, part = 3, 10_000
		ctx := testContext(t)
		together(t, newJob(t, link, size).open(t), func(t *testing.T, r rank) {
			w := must(r.AllocWindow(ctx, size*part+r.Rank(), nil))(t)
			for to := range w.Size() {
				assert.Equal(t, size*part+to, w.Key(to).Len())
				require.NoError(t, w.StartPut(pattern(part, to*size+w.Rank()), to, w.Rank()*part))
			}
			require.NoError(t, w.Fence(ctx))
			for from := range size {
				requirePattern(t, w.Bytes()[from*part:][:part], w.Rank()*size+from)
			}

			next, in := (w.Rank()+1)%size, make([]byte, part)
			require.NoError(t, w.StartGet(in, next, 0))
			require.NoError(t, w.Flush(ctx))
			requirePattern(t, in, next*size)
			assert.ErrorIs(t, w.StartGet(in, next, size*part), session.ErrAccess)
			assert.ErrorIs(t, w.Put(ctx, in, size, 0), session.ErrInvalid)
			require.NoError(t, w.Fence(ctx))

			require.NoError(t, w.StartPut(pattern(part, 99), next, 0))
			require.NoError(t, w.Free(ctx))
			requirePattern(t, w.Bytes()[:part], 99)
			assert.ErrorIs(t, w.Get(ctx, in, next, 0), session.ErrClosed)
			assert.ErrorIs(t, r.session.Release(w.Bytes()), session.ErrInvalid, "Free has released it")
			require.NoError(t, r.Barrier(ctx))
			assert.ErrorIs(t, r.Get(ctx, next, w.Key(next), at(0, in)), session.ErrRegionClosed)
		})
	})
}

func TestWindowHintsAndFailures(t *testing.T) {
	ctx, ranks := testContext(t), newJob(t, testLinks()[0], 2).open(t)
	windows := make([]*session.Window, len(ranks))
	together(t, ranks, func(t *testing.T, r rank) {
		want := []error{session.ErrInvalid, session.ErrCommFailed}[r.Rank()]
		assert.ErrorIs(t, errorOf(r.AllocWindow(ctx, r.Rank()-1, nil)), want)
		assert.ErrorIs(t, errorOf(r.NewWindow(ctx, nil, session.Info{session.HintNoAnyTag: []string{"perhaps", "true"}[r.Rank()]})), want)

		w := must(r.AllocWindow(ctx, 8, session.Info{session.HintMemoryAllocKinds: "mpi"}))(t)
		assert.Equal(t, "mpi", w.Info()[session.HintMemoryAllocKinds])
		assert.ErrorIs(t, w.Get(ctx, make([]byte, 8), 0, 0), session.ErrAssertion)
		require.NoError(t, w.SetInfo(session.Info{session.HintMemoryAllocKinds: "system"}))
		require.NoError(t, w.Get(ctx, make([]byte, 8), 0, 0))
		windows[r.Rank()] = w
	})

	require.NoError(t, windows[1].StartPut(pattern(8, 1), 0, 0))
	require.NoError(t, ranks[1].session.Finalize(ctx))
	requirePattern(t, ranks[0].exposed(windows[0].Bytes()), 1)
	require.NoError(t, windows[0].StartGet(make([]byte, 8), 1, 0))
	assert.ErrorIs(t, windows[0].Flush(ctx), session.ErrPeerClosed)
	assert.ErrorIs(t, windows[0].Free(ctx), session.ErrPeerClosed)
}

func TestWindowFreedAloneStillCloses(t *testing.T) {
	ctx, ranks := testContext(t), newJob(t, testLinks()[0], 2).open(t)
	windows := make([]*session.Window, len(ranks))
	together(t, ranks, func(t *testing.T, r rank) { windows[r.Rank()] = must(r.NewWindow(ctx, make([]byte, 8), nil))(t) })
	require.ErrorIs(t, windows[0].Free(soon(t)), context.DeadlineExceeded)
	assert.ErrorIs(t, windows[1].Get(ctx, make([]byte, 8), 0, 0), session.ErrRegionClosed)
	assert.ErrorIs(t, windows[1].Fence(ctx), session.ErrCommFailed)
}

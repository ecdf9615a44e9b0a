package session_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

func TestThreadLevels(t *testing.T) {
	const unset session.ThreadLevel = 0
	for _, c := range []struct {
		asked    session.ThreadLevel
		variable string
		provided session.ThreadLevel
		checked  bool
	}{
		{unset, "", session.ThreadMultiple, false},
		{session.ThreadMultiple, "", session.ThreadMultiple, false},
		{session.ThreadSingle, "", session.ThreadSingle, true},
		{session.ThreadFunneled, "", session.ThreadFunneled, true},
		{session.ThreadSerialized, "", session.ThreadSerialized, true},
		{session.ThreadSingle, "MPI_THREAD_MULTIPLE", session.ThreadMultiple, false},
		{session.ThreadSingle, "2", session.ThreadSerialized, true},
		{session.ThreadSerialized, "Funneled", session.ThreadFunneled, true},
		{session.ThreadMultiple, "0", session.ThreadSingle, false},
		{unset, " single ", session.ThreadSingle, false},
	} {
		t.Run(fmt.Sprintf("%v,%s", c.asked, c.variable), func(t *testing.T) {
			t.Setenv("IBEX_THREAD_LEVEL", c.variable)
			r, ctx := world(t, alone(t, session.Options{ThreadLevel: c.asked})), testContext(t)
			assert.Equal(t, c.provided, r.session.ThreadLevel())

			// Each call blocks until the other has run, so they must overlap.
			results := make(chan error, 2)
			go func() { results <- errorOf(r.Recv(ctx, nil, 0, 0)) }()
			go func() { results <- r.SendSync(ctx, nil, 0, 0) }()
			if !c.checked {
				require.NoError(t, errors.Join(<-results, <-results))
				return
			}
			require.ErrorIs(t, <-results, session.ErrConcurrent)
			require.ErrorIs(t, r.Barrier(ctx), session.ErrConcurrent)
			r.session.Abort(nil) // teardown is never refused
			require.ErrorAs(t, <-results, new(*session.AbortError))
		})
	}
}

func TestBadThreadLevelListsTheValidOnes(t *testing.T) {
	t.Setenv("IBEX_THREAD_LEVEL", "4")
	_, err := session.Init(testContext(t), session.Options{})
	for _, word := range []string{"IBEX_THREAD_LEVEL", "single", "funneled", "serialized", "multiple"} {
		assert.ErrorContains(t, err, word)
	}
}

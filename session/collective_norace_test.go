//go:build !race

package session_test

import (
	"cmp"
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

func TestSmallCollectivesAllocateNothing(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		const warmUp, runs = 200, 200
		rounds := func(c *session.Comm) func() error {
			one, two := make([]float64, 1), make([]affine, 2)
			return func() error {
				return cmp.Or(c.Barrier(ctx), c.Allreduce(ctx, one, one, session.Sum), c.Alltoall(ctx, two, two))
			}
		}
		partner := make(chan error)
		go func() {
			round, err := rounds(b.Comm), error(nil)
			for range warmUp + 1 + runs { // AllocsPerRun adds a run
				err = cmp.Or(err, round())
			}
			partner <- err
		}()
		round, err := rounds(a.Comm), error(nil)
		for range warmUp {
			err = cmp.Or(err, round())
		}
		assert.Zero(t, testing.AllocsPerRun(runs, func() { err = cmp.Or(err, round()) }))
		require.NoError(t, cmp.Or(err, <-partner))
	})
}

package faults

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/test/internal/payload"
)

// The pause outlasts both the grace time and a queue pair's retries.
func TestPausedPeerSurvives(t *testing.T) {
	if raceDetector {
		t.Skip("the wait is paid once, without -race")
	}
	eachLink(t, func(t *testing.T, link string) {
		j := newJob(t, link, 3)
		peer, ranks, ctx := j.spawn(t, "swap"), j.open(t), patient(t)
		connected, late := ranks[0], ranks[1]
		var all errgroup.Group
		must(connected.Probe(ctx, 2, 0))(t)
		peer.stop(t)
		// Rank 0 claims an offer and fills the link. Rank 1 has yet to connect.
		all.Go(func() error { return swapBurst(ctx, connected.Comm, 2) })
		all.Go(func() error { return swapBurst(ctx, late.Comm, 2) })
		time.Sleep(5 * time.Second)
		peer.signal(t, syscall.SIGCONT)

		require.NoError(t, all.Wait())
		for _, r := range ranks {
			require.NoError(t, r.session.Finalize(ctx))
		}
		require.NoError(t, peer.Wait())
	})
}

func swapAndFinalize(ctx context.Context, r rank) error {
	for peer := range r.Rank() {
		if err := swapBurst(ctx, r.Comm, peer); err != nil {
			return err
		}
	}
	return r.session.Finalize(ctx)
}

// swapBurst passes a large message each way, and behind it more eager ones than a link has room for.
func swapBurst(ctx context.Context, c *session.Comm, peer int) error {
	const count, eager = 200, 8000
	in, requests := make([][]byte, count), make([]session.Request, 2*count)
	for i := range in {
		size := eager
		if i == 0 {
			size = large
		}
		in[i] = make([]byte, size)
		var sendErr, recvErr error
		requests[i], sendErr = c.Isend(payload.New(size, uint64(i)), peer, 0)
		requests[count+i], recvErr = c.Irecv(in[i], peer, 0)
		if err := errors.Join(sendErr, recvErr); err != nil {
			return err
		}
	}
	err := session.WaitAll(ctx, requests, nil)
	for i := 0; i < count && err == nil; i++ {
		err = payload.Check(in[i], len(in[i]), uint64(i))
	}
	return err
}

package session_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ibex-rdma/ibex/session"
)

func TestOneOfManyCallersGetsTheStatus(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		for tag := range scaled(200, 10) {
			r := must(b.Irecv(make([]byte, 1), 0, tag))(t)
			var winners atomic.Int32
			var wg sync.WaitGroup
			for _, call := range completionCalls() {
				if call.peeks {
					continue
				}
				wg.Go(func() {
					got := call.call(ctx, []session.Request{r})
					for ; !got.done && ctx.Err() == nil; got = call.call(ctx, []session.Request{r}) {
						runtime.Gosched()
					}
					if got.err == nil {
						winners.Add(1)
						assert.Equal(t, session.Status{Tag: tag, Bytes: 1}, got.status, call.name)
					} else {
						assert.ErrorIs(t, got.err, session.ErrStale, call.name)
						assert.Equal(t, session.EmptyStatus(), got.status, call.name)
					}
				})
			}
			require.NoError(t, a.Send(ctx, []byte{1}, 1, tag))
			wg.Wait()
			require.EqualValues(t, 1, winners.Load())
		}
	})
}

// One slot is reused without pause, while other goroutines keep using the
// handles of its earlier occupants.
func TestStaleHandlesNeverReachTheNextOccupant(t *testing.T) {
	r := world(t, alone(t, session.Options{}))
	var old atomic.Pointer[session.Request]
	var stop atomic.Bool
	var racers errgroup.Group
	for range 2 {
		racers.Go(func() error {
			for ; !stop.Load(); runtime.Gosched() {
				if stale := old.Load(); stale != nil {
					status, done, err := stale.Test()
					if status != session.EmptyStatus() || !done {
						return fmt.Errorf("a stale handle saw %+v, done %v", status, done)
					}
					for _, err := range []error{err, stale.Cancel(), stale.Free()} {
						if !errors.Is(err, session.ErrStale) {
							return fmt.Errorf("a stale handle gave %w", err)
						}
					}
				}
			}
			return nil
		})
	}
	for tag := range slotReuses() {
		req, err := r.Irecv(nil, 0, tag%7)
		_, early, _ := req.Peek()
		err = errors.Join(err, req.Cancel())
		status, done, testErr := req.Test()
		if err != nil || testErr != nil || early || !done || status != (session.Status{Tag: tag % 7, Canceled: true}) {
			t.Errorf("reuse %d: ended early %v, status %+v, errors %v, %v", tag, early, status, err, testErr)
			break
		}
		old.Store(&req)
	}
	stop.Store(true)
	require.NoError(t, racers.Wait())
}

func TestOneTesterSeesEachPersistentCompletion(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		n := uint64(scaled(2000, 50))
		buf := make([]byte, 8)
		r := must(b.RecvInit(buf, 0, 0))(t)
		require.NoError(t, r.Start())
		var seen atomic.Uint64
		testers, ctx := errgroup.WithContext(ctx)
		for _, call := range completionCalls() {
			if call.peeks {
				continue
			}
			testers.Go(func() error {
				for ; seen.Load() < n && ctx.Err() == nil; runtime.Gosched() {
					got := call.call(ctx, []session.Request{r})
					if got.err != nil {
						return got.err
					}
					if got.status == session.EmptyStatus() {
						continue
					}
					if value := binary.LittleEndian.Uint64(buf); value != seen.Add(1) {
						return fmt.Errorf("%s saw message %d out of turn", call.name, value)
					}
					if seen.Load() < n {
						if err := r.Start(); err != nil {
							return err
						}
					}
				}
				return ctx.Err()
			})
		}
		for i := range n {
			require.NoError(t, a.Send(ctx, binary.LittleEndian.AppendUint64(nil, i+1), 1, 0))
		}
		require.NoError(t, testers.Wait())
		assert.Equal(t, n, seen.Load())
	})
}

func TestPersistentRequests(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		small, big, in := make([]byte, 8), make([]byte, large), make([]byte, 8+large)
		sends := []session.Request{must(a.SendSyncInit(small, 1, 0))(t), must(a.SendInit(big, 1, 0))(t)}
		recvs := []session.Request{must(b.RecvInit(in[:8], 0, 0))(t), must(b.RecvInit(in[8:], session.AnySource, 0))(t)}
		for seed := range 3 {
			// A cancelled activation must not be confused with the next.
			require.NoError(t, sends[1].Start())
			require.NoError(t, sends[1].Cancel())
			require.True(t, must(sends[1].Wait(ctx))(t).Canceled)
			connect(t, a, b)

			fill(small, seed)
			fill(big, seed)
			require.NoError(t, session.StartAll(sends))
			require.ErrorIs(t, sends[0].Start(), session.ErrInvalid)
			require.NoError(t, session.StartAll(recvs))
			require.NoError(t, session.WaitAll(ctx, sends, nil))
			require.NoError(t, session.WaitAll(ctx, recvs, nil))
			requirePattern(t, in[:8], seed)
			requirePattern(t, in[8:], seed)
		}

		ordinary := must(b.Irecv(nil, 0, 9))(t)
		for _, bad := range []session.Request{recvs[0], ordinary, {}} {
			require.ErrorIs(t, session.StartAll([]session.Request{recvs[0], bad}), session.ErrInvalid)
			assert.Equal(t, session.EmptyStatus(), must(recvs[0].Wait(ctx))(t), "a failed StartAll started something")
		}
		require.NoError(t, recvs[0].Free())
		require.ErrorIs(t, recvs[0].Start(), session.ErrStale)
	})
}

// Whichever of Cancel and the match wins, both ends agree on it.
func TestCancelRacesTheMatch(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		out, in := make([]byte, 70_000), make([]byte, 70_000)
		for seed := range scaled(400, 20) {
			recv := must(b.Irecv(in, 0, 0))(t)
			send := must(a.Isend(fill(out, seed), 1, 0))(t)
			for range seed % 5 {
				_, _, _ = recv.Peek()
				_, _, _ = send.Peek()
			}
			require.NoError(t, send.Cancel())
			if must(send.Wait(ctx))(t).Canceled {
				seed = -seed - 1
				require.NoError(t, a.Send(ctx, fill(out, seed), 1, 0))
			}
			must(recv.Wait(ctx))(t)
			requirePattern(t, in, seed)
		}
	})
}

func TestFreeWakesWaitersAndLetsTheOperationFinish(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		send := must(a.Isend(pattern(large, 1), 1, 0))(t)
		var waiter errgroup.Group
		waiter.Go(func() error { return errorOf(send.Wait(ctx)) })
		connect(t, a, b)
		require.NoError(t, send.Free())
		require.ErrorIs(t, waiter.Wait(), session.ErrStale)
		require.ErrorIs(t, send.Cancel(), session.ErrStale)

		in := make([]byte, large)
		must(b.Recv(ctx, in, 0, 0))(t)
		requirePattern(t, in, 1)
	})
}

func TestManyBlockedReceivers(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		n := scaled(2000, 100)
		var receivers errgroup.Group
		for tag := range n {
			receivers.Go(func() error { return errorOf(b.Recv(ctx, nil, 0, tag)) })
		}
		for tag := range n {
			require.NoError(t, a.Send(ctx, nil, 1, n-1-tag))
		}
		require.NoError(t, receivers.Wait())
	})
}

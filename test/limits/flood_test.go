//go:build !race

package limits

import (
	"context"
	"encoding/binary"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

// The limits on what one peer can make a rank store, as docs/messages.md states them.
const (
	floodSize  = 8
	storedMost = (4<<20)/(floodSize+192) + 131_072
	bytesMost  = 64 << 20
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// Each message has a tag of its own, which costs the receiver the most.
func TestFloodAtARankThatSleeps(t *testing.T) {
	count := scaled(1_000_000, 10_000)
	job{ranks: 4}.run(t, func(t *testing.T, ctx context.Context, r rank) {
		if r.Rank() == 0 {
			endure(ctx, t, r, count)
		} else {
			flood(ctx, t, r, count)
		}
		// A small flood leaves at once, and the sleeper's wildcard needs a live source.
		require.NoError(t, r.Barrier(ctx))
	})
}

func flood(ctx context.Context, t *testing.T, r rank, count int) {
	const window = storedMost + 10_000
	require.NoError(t, r.Barrier(ctx))
	bodies, sends := make([]byte, window*floodSize), make([]session.Request, window)
	for first := 0; first < count; first += window {
		for i := range min(window, count-first) {
			body := binary.LittleEndian.AppendUint64(bodies[i*floodSize:][:0], uint64(first+i))
			var err error
			if sends[i], err = r.Isend(body, 0, first+i); err != nil {
				t.Fatal(err)
			}
		}
		require.NoError(t, session.WaitAll(ctx, sends, nil))
	}
}

func endure(ctx context.Context, t *testing.T, r rank, count int) {
	if r.link == "rc" {
		before := notReady(t)
		defer func() { assert.Equal(t, before, notReady(t), "receiver-not-ready errors") }()
	}
	empty := liveHeap()
	require.NoError(t, r.Barrier(ctx))
	// The barrier's own messages hold a little of the credit.
	for source := 1; source < r.Size(); source++ {
		_, err := r.Probe(ctx, source, min(count, storedMost)-10)
		require.NoError(t, err)
	}
	time.Sleep(200 * time.Millisecond)
	perPeer := (liveHeap() - empty) / (r.Size() - 1)
	t.Logf("%d bytes stored for each peer", perPeer)
	assert.Less(t, perPeer, bytesMost)
	_, found, err := r.TryProbe(session.AnySource, storedMost)
	require.NoError(t, err)
	assert.False(t, found, "a message past the limit has arrived")

	const batch = 10_000
	bodies, recvs := make([]byte, batch*floodSize), make([]session.Request, batch)
	for first := 0; first < count; first += batch {
		for source := 1; source < r.Size(); source++ {
			clear(bodies)
			for i := range recvs {
				if recvs[i], err = r.Irecv(bodies[i*floodSize:][:floodSize], source, session.AnyTag); err != nil {
					t.Fatal(err)
				}
			}
			require.NoError(t, session.WaitAll(ctx, recvs, nil))
			for i := range batch {
				if got := binary.LittleEndian.Uint64(bodies[i*floodSize:]); got != uint64(first+i) {
					t.Fatalf("message %d from rank %d holds %d", first+i, source, got)
				}
			}
		}
	}
}

// notReady sums the device's RNR counters.
func notReady(t *testing.T) (sum uint64) {
	counters, err := verbs.ReadCounters(rxetest.Device(t), 1)
	require.NoError(t, err)
	for _, name := range []string{"rcvd_rnr_err", "send_rnr_err", "retry_rnr_exceeded_err"} {
		require.Contains(t, counters, name)
		sum += counters[name]
	}
	return sum
}

func TestDistinctTagsReceivedInReverse(t *testing.T) {
	count := scaled(100_000, 2000)
	job{ranks: 2}.run(t, func(t *testing.T, ctx context.Context, r rank) {
		if r.Rank() == 1 {
			flood(ctx, t, r, count)
			return
		}
		require.NoError(t, r.Barrier(ctx))
		_, err := r.Probe(ctx, 1, count-1)
		require.NoError(t, err)
		bodies, recvs := make([]byte, count*floodSize), make([]session.Request, count)
		for tag := count - 1; tag >= 0; tag-- {
			if recvs[tag], err = r.Irecv(bodies[tag*floodSize:][:floodSize], 1, tag); err != nil {
				t.Fatal(err)
			}
		}
		require.NoError(t, session.WaitAll(ctx, recvs, nil))
		for tag := range count {
			if got := binary.LittleEndian.Uint64(bodies[tag*floodSize:]); got != uint64(tag) {
				t.Fatalf("the message with tag %d holds %d", tag, got)
			}
		}
	})
}

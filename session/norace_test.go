//go:build !race

package session_test

import (
	"bytes"
	"context"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/session"
)

func TestSmallMessagesAllocateNothing(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		const window = 64
		out, in := make([]byte, 8), make([]byte, 8)
		sends, recvs := make([]session.Request, window), make([]session.Request, window)
		var failure error
		check := func(err error) {
			if err != nil {
				failure = err
			}
		}
		for name, round := range map[string]func(){
			"blocking": func() {
				check(a.Send(ctx, out, 1, 0))
				check(errorOf(b.Recv(ctx, in, 0, 0)))
			},
			"unexpected, by wildcard": func() {
				check(a.Send(ctx, out, 1, 0))
				check(errorOf(b.Probe(ctx, 0, 0)))
				check(errorOf(b.Recv(ctx, in, session.AnySource, session.AnyTag)))
			},
			"window": func() {
				for tag := range window {
					var err error
					recvs[tag], err = b.Irecv(in, 0, tag)
					check(err)
					sends[tag], err = a.Isend(out, 1, tag)
					check(err)
				}
				check(session.WaitAll(ctx, sends, nil))
				check(session.WaitAll(ctx, recvs, nil))
			},
		} {
			assert.Zero(t, testing.AllocsPerRun(200, round), name)
			require.NoError(t, failure, name)
		}
	})
}

// aliased returns size bytes in which every period is the same memory.
func aliased(t *testing.T, size, period int) []byte {
	fd := must(unix.MemfdCreate("period", 0))(t)
	defer unix.Close(fd)
	require.NoError(t, unix.Ftruncate(fd, int64(period)))
	all := mapAt(t, nil, size, unix.PROT_READ|unix.PROT_WRITE)
	t.Cleanup(func() { _ = unix.MunmapPtr(unsafe.Pointer(&all[0]), uintptr(size)) })
	// The first and last periods stay private.
	for at := period; at+2*period <= size; at += period {
		must(unix.MmapPtr(fd, 0, unsafe.Pointer(&all[at]), uintptr(period), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED))(t)
	}
	return all
}

// The middle of each buffer is one period mapped many times, which keeps the
// test small enough for a VM. Its ends are private, so a length or an offset
// that lost its upper bits would leave them wrong.
func TestMessageOver4GiB(t *testing.T) {
	eachPair(t, func(t *testing.T, _ context.Context, a, b rank) {
		const period, size = 3 << 20, 4<<30 + 7<<20 + 5
		out, in := aliased(t, size, period), aliased(t, size, period)
		parts := [][2]int{{0, period}, {period, 2 * period}, {size - size%period - period, size}}
		for seed, part := range parts {
			fill(out[part[0]:part[1]], seed)
		}
		ctx := within(t, 8*time.Minute)
		recv := must(b.Irecv(in, 0, 0))(t)
		require.NoError(t, a.Send(ctx, out, 1, 0))
		assert.Equal(t, size, must(recv.Wait(ctx))(t).Bytes)
		for _, part := range parts {
			assert.True(t, bytes.Equal(out[part[0]:part[1]], in[part[0]:part[1]]), "bytes %d to %d", part[0], part[1])
		}
	})
}

func slotReuses() int { return scaled(10_000_000, 50_000) }

func teardownCycles() int { return 200 }

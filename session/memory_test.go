package session_test

import (
	"context"
	"runtime"
	"runtime/debug"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/session"
)

// A registration that outlived its slice would keep the old pages, and deliver
// their bytes for a new slice at the same address.
func TestNewSliceAtAnOldAddress(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		const size = 1 << 20
		j := newJob(t, link, 2)
		j.RegistrationCache = 3 * size // so that slices are both cached and let go
		ranks := j.open(t)
		seen, reused := map[uintptr]bool{}, 0
		for seed := 0; seed < 40 && reused < 6; seed++ {
			out, in := pattern(size, seed), make([]byte, size)
			for _, buf := range [][]byte{out, in} {
				address := uintptr(unsafe.Pointer(&buf[0]))
				if seen[address] {
					reused++
				}
				seen[address] = true
			}
			transfer(t, ranks[0], ranks[1], out, in)
			requirePattern(t, in, seed)
			debug.FreeOSMemory()
		}
		require.GreaterOrEqual(t, reused, 6, "no address came round again, so this proved nothing")
	})
}

func mapAt(t *testing.T, at unsafe.Pointer, size, prot int) []byte {
	flags := unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	if at != nil {
		flags |= unix.MAP_FIXED_NOREPLACE
	}
	return unsafe.Slice((*byte)(must(unix.MmapPtr(-1, 0, at, uintptr(size), prot, flags))(t)), size)
}

func TestNewMappingAtAnOldAddress(t *testing.T) {
	eachPair(t, func(t *testing.T, _ context.Context, a, b rank) {
		const size = 1 << 20
		// Far from where the kernel puts other mappings, so that the hole stays free.
		at := unsafe.Add(unsafe.Pointer(nil), 0x5000_0000_0000)
		for seed := range 3 {
			both := mapAt(t, at, 2*size, unix.PROT_READ|unix.PROT_WRITE)
			transfer(t, a, b, fill(both[:size], seed), both[size:])
			requirePattern(t, both[size:], seed)
			require.NoError(t, unix.MunmapPtr(at, 2*size))
		}
	})
}

func TestReadOnlyMemoryCanBeSent(t *testing.T) {
	eachPair(t, func(t *testing.T, _ context.Context, a, b rank) {
		out := fill(mapAt(t, nil, large, unix.PROT_READ|unix.PROT_WRITE), 1)
		require.NoError(t, unix.Mprotect(out, unix.PROT_READ))
		in := make([]byte, large)
		transfer(t, a, b, out, in)
		requirePattern(t, in, 1)
		require.NoError(t, unix.MunmapPtr(unsafe.Pointer(&out[0]), large))
	})
}

func TestAllocOutlivesReleaseAndTeardown(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		out, in := must(a.session.Alloc(large))(t), must(b.session.Alloc(large))(t)
		assert.Equal(t, make([]byte, large), in)

		send := must(a.Isend(fill(out, 1), 1, 0))(t)
		recv := must(b.Irecv(in, 0, 0))(t)
		require.NoError(t, a.session.Release(out[100:]))
		require.ErrorIs(t, a.session.Release(out), session.ErrInvalid)
		must(send.Wait(ctx))(t)
		must(recv.Wait(ctx))(t)
		requirePattern(t, in, 1)

		transfer(t, a, b, fill(out, 2), in)
		require.NoError(t, b.session.Finalize(ctx))
		runtime.GC()
		requirePattern(t, in, 2)
		require.NoError(t, b.session.Release(in))
		require.ErrorIs(t, errorOf(b.session.Alloc(1)), session.ErrClosed)
	})
}

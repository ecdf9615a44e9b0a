package session_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/session"
)

// mapped returns writable memory outside Go's heap.
func mapped(t *testing.T, at unsafe.Pointer, size int) []byte {
	buf := mapAt(t, at, size, unix.PROT_READ|unix.PROT_WRITE)
	t.Cleanup(func() { _ = unix.MunmapPtr(unsafe.Pointer(&buf[0]), uintptr(size)) })
	return buf
}

// middle returns a page in the middle of buf.
func middle(buf []byte) []byte { return buf[len(buf)/2:][:os.Getpagesize()] }

// unusable returns buffers that can be neither read nor written in full.
func unusable(t *testing.T, size int) map[string][]byte {
	// Far from where the kernel puts other mappings, so that the hole stays free.
	holed := mapped(t, unsafe.Add(unsafe.Pointer(nil), 0x5100_0000_0000+2*size), size)
	require.NoError(t, unix.MunmapPtr(unsafe.Pointer(&middle(holed)[0]), uintptr(os.Getpagesize())))
	guarded := mapped(t, nil, size)
	require.NoError(t, unix.Mprotect(middle(guarded), unix.PROT_NONE))

	file := must(os.Create(filepath.Join(t.TempDir(), "short")))(t)
	defer file.Close()
	require.NoError(t, file.Truncate(int64(size/2)))
	short := must(unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE))(t)
	t.Cleanup(func() { _ = unix.Munmap(short) })
	return map[string][]byte{"with a hole": holed, "with a guard page": guarded, "past its file": short, "unmapped": middle(holed)[:8]}
}

func TestBuffersThatWouldFaultAreRefused(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		key := must(b.session.Expose(make([]byte, 8), session.AccessRead|session.AccessWrite))(t).Key()
		require.NoError(t, b.Send(ctx, pattern(8, 1), 0, 0))
		probed, _, err := a.MatchProbe(ctx, 1, 0)
		require.NoError(t, err)
		refused := func(buffer string, calls map[string]error) {
			for call, err := range calls {
				assert.ErrorIs(t, err, session.ErrInvalid, "%s of a buffer %s", call, buffer)
				assert.ErrorContains(t, err, "of the buffer cannot be", "%s of a buffer %s", call, buffer)
			}
		}
		unwritable := func(name string, buf []byte) {
			refused(name, map[string]error{
				"Recv":          errorOf(a.Recv(ctx, buf, 1, 0)),
				"Irecv":         errorOf(a.Irecv(buf, 1, 0)),
				"RecvInit":      errorOf(a.RecvInit(buf, 1, 0)),
				"SendRecv's in": errorOf(a.SendRecv(ctx, nil, 1, 0, buf, 1, 0)),
				"Message.Recv":  errorOf(probed.Recv(ctx, buf)),
				"Get":           a.Get(ctx, 1, key, session.Block{Buf: buf}),
				"Expose":        errorOf(a.session.Expose(buf, session.AccessWrite)),
			})
		}
		for _, size := range []int{1 << 18, 32 << 20} { // tried by the page, and by the mapping
			for name, buf := range unusable(t, size) {
				unwritable(name, buf)
				refused(name, map[string]error{
					"Send":           a.Send(ctx, buf, 1, 0),
					"IsendSync":      errorOf(a.IsendSync(buf, 1, 0)),
					"SendInit":       errorOf(a.SendInit(buf, 1, 0)),
					"SendRecv's out": errorOf(a.SendRecv(ctx, buf, 1, 0, nil, 1, 0)),
					"Iput":           errorOf(a.Iput(1, key, session.Block{Buf: buf})),
					"Expose to read": errorOf(a.session.Expose(buf, session.AccessRead)),
				})
			}
			readOnly := mapped(t, nil, size)
			require.NoError(t, unix.Mprotect(middle(readOnly), unix.PROT_READ))
			unwritable("that is partly read-only", readOnly)
		}
		unwritable("that is a constant", unsafe.Slice(unsafe.StringData("constant"), 8))

		in := mapped(t, nil, large)
		must(probed.Recv(ctx, in))(t)
		requirePattern(t, in[:8], 1)
		transfer(t, a, b, pattern(large, 2), in)
		requirePattern(t, in, 2)
	})
}

func TestCollectivesRefuseOnlyTheBuffersThatTheyWouldFaultOn(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		const size = 1 << 16
		readOnly, absent := fill(mapped(t, nil, size), 1), mapped(t, nil, size)
		require.NoError(t, unix.Mprotect(readOnly, unix.PROT_READ))
		require.NoError(t, unix.Mprotect(absent, unix.PROT_NONE))
		together(t, []rank{a, b}, func(t *testing.T, r rank) {
			out := make([]byte, size)
			either := func(root, other []byte) []byte { return [][]byte{root, other}[r.Rank()] }
			for _, n := range []int{8, size} {
				require.NoError(t, r.Bcast(ctx, either(readOnly, out)[:n], 0))
				require.NoError(t, r.Scatter(ctx, either(readOnly, absent)[:n], out[:n/2], 0))
				require.NoError(t, r.Reduce(ctx, readOnly[:n], either(out, absent)[:n], session.Max, 0))
				require.NoError(t, r.Allreduce(ctx, readOnly[:n], out[:n], session.Max))
			}
			requirePattern(t, out, 1)

			err := must(r.Dup(ctx))(t).Bcast(ctx, readOnly, 0)
			assert.ErrorIs(t, err, []error{session.ErrCommFailed, session.ErrInvalid}[r.Rank()])
			require.NoError(t, r.Barrier(ctx))
		})
	})
}

func TestVastReceiveBufferStaysSparse(t *testing.T) {
	r, in := world(t, alone(t, session.Options{})), mapped(t, nil, 256<<20)
	transfer(t, r, r, pattern(8, 1), in)
	var resident byte
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&middle(in)[0])), 1, uintptr(unsafe.Pointer(&resident)))
	require.Zero(t, errno)
	assert.Zero(t, resident&1)
}

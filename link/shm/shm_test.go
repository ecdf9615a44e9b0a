package shm

import (
	"os"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
)

func TestConformance(t *testing.T) {
	linktest.Run(t, func(t *testing.T, host link.Host) link.Link {
		l, err := Open(host)
		require.NoError(t, err)
		return l
	})
}

func pair(tb testing.TB) (a, b *linktest.End) {
	return linktest.Connect(tb, linktest.MustOpen(tb, Open), linktest.MustOpen(tb, Open))
}

func inner(e *linktest.End) *conn { return e.Conn.(*conn) }

func TestRemotePeerIsRefused(t *testing.T) {
	h, _ := linktest.Handshakes()
	h.Remote = true
	_, err := linktest.MustOpen(t, Open).Link.Connect(t.Context(), h)
	require.ErrorContains(t, err, "another host")
}

func TestUnfitRingsAreRefused(t *testing.T) {
	fd, err := unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	unsealed := os.NewFile(uintptr(fd), "unsealed")
	defer unsealed.Close()
	require.NoError(t, unsealed.Truncate(int64(ringsSize)))
	short := linktest.NewMemory(t, 1<<16).File

	for want, files := range map[string][]*os.File{
		"sealed":      {short, unsealed, short},
		"one version": {short, short, short},
		"descriptors": {short},
	} {
		leader, follower := linktest.Handshakes()
		go func() {
			defer leader.Done()
			theirs, _ := leader.Swap(t.Context(), link.Endpoint{Files: files})
			closeAll(theirs.Files)
		}()
		_, err := linktest.MustOpen(t, Open).Link.Connect(t.Context(), follower)
		require.ErrorContains(t, err, want)
	}
}

func TestCorruptionFailsOneConnection(t *testing.T) {
	for name, corrupt := range map[string]func(victim *linktest.End){
		"size":       func(e *linktest.End) { inner(e).in.slots[1].header.Store(1<<32 | (maxFrame + 1)) },
		"lap":        func(e *linktest.End) { inner(e).in.slots[1].header.Store(7<<32 | 8) },
		"withdrawal": func(e *linktest.End) { inner(e).in.slots[1].header.Store(1 << 32) },
		"position": func(e *linktest.End) {
			inner(e).out.consumed.Store(position{slots: 2 * slotCount}.pack())
			for range slotCount + 1 {
				e.Send(8)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := pair(t)
			otherA, otherB := linktest.Connect(t, a.Node, b.Node)
			require.True(t, a.Send(100))
			corrupt(b)
			require.True(t, otherA.Send(8))
			linktest.Spin(t, func() bool { return b.Err != nil }, b.Node)
			require.Equal(t, a.Sent, b.Received, "the intact frame")
			require.False(t, b.Send(8))
			require.True(t, otherA.Send(9))
			b.Node.Poll()
			require.Equal(t, otherA.Sent, otherB.Received)
			require.NoError(t, otherB.Err)
		})
	}
}

// Counters are 32 bits wide, so a busy connection wraps them in under a second.
func TestPositionsWrap(t *testing.T) {
	a, b := pair(t)
	start := position{slots: 1<<32 - slotCount, bulk: 1<<32 - bulkSize}
	out, in := &inner(a).out, &inner(b).in
	out.next, out.seen, in.next, in.told = start, start, start, start
	out.consumed.Store(start.pack())
	for i := range out.slots {
		out.slots[i].header.Store(uint64(start.oldLap()) << 32)
	}
	for i := range 3 * slotCount {
		linktest.Spin(t, func() bool { return a.Send(1 + i*i%9000) }, b.Node)
	}
	linktest.Spin(t, func() bool { return !b.Node.Poll() })
	require.NoError(t, b.Err)
	require.Equal(t, a.Sent, b.Received)
}

func TestIdleRingsTakeLittleMemory(t *testing.T) {
	a, b := pair(t)
	require.True(t, a.Send(24) && b.Send(24))
	a.Node.Poll()
	b.Node.Poll()
	mapping := inner(a).mapping
	resident := make([]byte, (len(mapping)+os.Getpagesize()-1)/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, address(mapping), uintptr(len(mapping)), uintptr(unsafe.Pointer(&resident[0])))
	require.Zero(t, errno)
	require.LessOrEqual(t, len(resident)-strings.Count(string(resident), "\x00"), 4, "resident pages")
}

func TestForgottenMemoryIsUnmapped(t *testing.T) {
	memory := linktest.NewMemory(t, 1<<16)
	a, b := pair(t)
	a.Node.Link.Adopt(memory)
	source, target := a.Prepare(memory.Bytes, link.Source), b.Prepare(make([]byte, 8), link.Target)
	target.Read(source.Key, 0, 8, 1)
	a.Node.Link.Forget(memory)
	for range 3 {
		a.Node.Poll()
		b.Node.Poll()
	}
	require.Len(t, inner(b).mapped, 1, "a region still holds the memory")

	for a.Send(8) { // the withdrawal has to wait for room
		continue
	}
	source.Release()
	a.Node.Poll()
	require.True(t, a.Node.Arm())
	linktest.Spin(t, func() bool { return len(inner(b).mapped) == 0 }, a.Node, b.Node)
	require.NoError(t, b.Err)
	require.Equal(t, a.Sent, b.Received)
}

func TestOnlyAdoptedMemoryIsASource(t *testing.T) {
	whole := linktest.NewMemory(t, 3<<16)
	middle := &link.Memory{Bytes: whole.Bytes[1<<16 : 2<<16], File: whole.File}
	a, _ := pair(t)
	a.Node.Link.Adopt(middle)
	require.NotNil(t, a.Prepare(middle.Bytes[1:], link.Source))
	require.Nil(t, a.Prepare(whole.Bytes[1<<16-1:2<<16], link.Source))
	require.Nil(t, a.Prepare(whole.Bytes[1<<16:2<<16+1], link.Source))
	require.Nil(t, a.Prepare(make([]byte, 1<<16), link.Source))
}

func TestReadPastTheEndFails(t *testing.T) {
	memory := linktest.NewMemory(t, 1<<16)
	a, b := pair(t)
	a.Node.Link.Adopt(memory)
	source, target := a.Prepare(memory.Bytes[1:], link.Source), b.Prepare(make([]byte, 1<<16), link.Target)
	target.Read(source.Key, 0, 1<<16, 1)
	b.Node.Poll()
	require.ErrorIs(t, b.Err, errBadKey)
}

func TestFramesDoNotAllocate(t *testing.T) { linktest.ForbidAllocation(t, Open) }

func BenchmarkLink(b *testing.B) { linktest.Benchmark(b, Open) }

package tcp

import (
	"encoding/binary"
	"io"
	"testing"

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

// inject puts bytes on the wire behind the link's back.
func inject(t *testing.T, from *linktest.End, wire []byte) {
	n, err := unix.Write(inner(from).fd, wire)
	require.NoError(t, err)
	require.Len(t, wire, n)
}

func prefix(size uint32) []byte { return binary.LittleEndian.AppendUint32(nil, size) }

func TestBrokenStreamFailsAfterIntactFrames(t *testing.T) {
	for want, wire := range map[string][]byte{
		"frame of 0 bytes":          prefix(0),
		"frame of 4294967295 bytes": prefix(1<<32 - 1),
		"outside 1 to":              prefix(maxFrame + 1),
		"closed the connection":     append(prefix(8), 1, 2, 3),
	} {
		a, b := pair(t)
		require.True(t, a.Send(100))
		inject(t, a, wire)
		a.Cut()
		linktest.Spin(t, func() bool { return b.Err != nil }, b.Node)
		require.ErrorContains(t, b.Err, want)
		require.Equal(t, a.Sent, b.Received)
		require.False(t, b.Send(8))
		linktest.Spin(t, func() bool { return !b.Node.Poll() })
	}
}

func TestFrameArrivesByteByByte(t *testing.T) {
	a, b := pair(t)
	body := make([]byte, 5)
	linktest.Fill(body, 0)
	for _, next := range append(prefix(5), body...) {
		require.Empty(t, b.Received)
		inject(t, a, []byte{next})
		linktest.Spin(t, b.Node.Poll)
	}
	require.Equal(t, []int{5}, b.Received)
}

// The largest frame starts at each offset around the end of the read-ahead.
func TestFramesStraddleTheReadAhead(t *testing.T) {
	a, b := pair(t)
	for gap := -1; gap <= prefixSize+1; gap++ {
		for _, size := range []int{readAhead - prefixSize - gap, maxFrame} {
			for !a.Send(size) {
				a.Node.Poll()
				b.Node.Poll()
			}
		}
		linktest.Spin(t, func() bool { return len(b.Received) == len(a.Sent) }, a.Node, b.Node)
	}
	require.Equal(t, a.Sent, b.Received)
}

// The peer goes on sending to a connection whose last frames it has no room for.
func TestShutdownSurvivesLaterInput(t *testing.T) {
	a, b := pair(t)
	require.NoError(t, unix.SetsockoptInt(inner(a).fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 16<<10))
	for a.Send(maxFrame) {
		continue
	}
	a.Shutdown()
	require.NoError(t, a.Node.Await(func() bool { return a.IsClosed }))
	for range 10 {
		b.Send(100)
		a.Node.Poll()
	}
	linktest.Spin(t, func() bool { return b.Err != nil }, b.Node)
	require.ErrorIs(t, b.Err, io.EOF)
	require.Equal(t, a.Sent, b.Received)

	// The socket goes once all is acknowledged, though the peer keeps its end.
	require.NoError(t, a.Node.Await(func() bool { return inner(a).phase == released }))
}

func TestIdleConnectionHoldsNoBuffer(t *testing.T) {
	a, b := pair(t)
	require.True(t, a.Send(maxFrame))
	linktest.Spin(t, func() bool { return len(b.Received) == 1 }, a.Node, b.Node)
	require.Nil(t, inner(a).out)
	require.Nil(t, inner(b).in)
}

func TestFramesDoNotAllocate(t *testing.T) { linktest.ForbidAllocation(t, Open) }

func BenchmarkLink(b *testing.B) { linktest.Benchmark(b, Open) }

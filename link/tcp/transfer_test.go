package tcp

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
)

// pastTheKernel is more than the sockets of an unread connection hold.
const pastTheKernel = 16 << 20

func prepared(a, b *linktest.End, size int) (from, to *linktest.Buffer) {
	from, to = a.Prepare(make([]byte, size), link.Source), b.Prepare(make([]byte, size), link.Target)
	linktest.Fill(from.Bytes, 1)
	return from, to
}

func piece(to link.Key, data ...byte) []byte {
	head := make([]byte, pieceHeadSize)
	putPieceHead(head, len(data), to)
	return slices.Concat(head, data)
}

// awaitWrites returns once the last of a's writes has landed at b.
func awaitWrites(t *testing.T, a, b *linktest.End, count int) {
	linktest.Spin(t, func() bool { return len(a.Tokens) == count && a.Send(8) }, a.Node, b.Node)
	linktest.Spin(t, func() bool { return len(b.Received) == len(a.Sent) }, a.Node, b.Node)
}

func TestWritesOfManySizesQueue(t *testing.T) {
	a, b := pair(t)
	sizes := []int{1, 15, readAhead - 2*pieceHeadSize, maxPiece - 1, 3, maxPiece, maxPiece + 1, 3*maxPiece + 7}
	ends := []int{0}
	for _, size := range sizes {
		ends = append(ends, ends[len(ends)-1]+size)
	}
	from, to := prepared(a, b, ends[len(sizes)])
	for i := range slices.Backward(sizes) {
		from.Write(to.Key, ends[i], ends[i+1], link.Token(i))
	}
	awaitWrites(t, a, b, len(sizes))
	require.True(t, linktest.Filled(to.Bytes, 1))
	require.Equal(t, []link.Token{7, 6, 5, 4, 3, 2, 1, 0}, a.Tokens)
}

func TestFramesAndPiecesTakeTurns(t *testing.T) {
	a, b := pair(t)
	from, to := prepared(a, b, pastTheKernel)
	from.Write(to.Key, 0, pastTheKernel, 1)
	linktest.Spin(t, func() bool {
		for a.Send(maxFrame) {
			continue
		}
		return len(a.Tokens) > 0
	}, a.Node, b.Node)
	require.GreaterOrEqual(t, len(a.Sent), pastTheKernel/maxPiece/2, "frames waited for the whole write")
	awaitWrites(t, a, b, 1)
	require.True(t, linktest.Filled(to.Bytes, 1))
	require.Equal(t, a.Sent, b.Received)
}

// Both ends sleep whenever they may, and hear of each piece.
func TestLongWriteWakesAndShowsMotion(t *testing.T) {
	a, b := pair(t)
	from, to := prepared(a, b, pastTheKernel)
	received := make(chan error)
	go func() { received <- b.Node.Await(func() bool { return len(b.Received) == 1 }) }()
	from.Write(to.Key, 0, pastTheKernel, 1)
	require.NoError(t, a.Node.Await(func() bool { return len(a.Tokens) == 1 && a.Send(8) }))
	require.NoError(t, a.Node.Await(func() bool { return !inner(a).sending() }))
	require.NoError(t, <-received)
	require.True(t, linktest.Filled(to.Bytes, 1))
	require.GreaterOrEqual(t, a.Motions, pastTheKernel/maxPiece-1)
	require.GreaterOrEqual(t, b.Motions, pastTheKernel/maxPiece)
}

func TestPieceArrivesByteByByte(t *testing.T) {
	a, b := pair(t)
	to := b.Prepare(make([]byte, 5), link.Target)
	for _, next := range piece(link.Key{ID: to.Key.ID, Addr: 1}, 7, 8, 9) {
		inject(t, a, []byte{next})
		linktest.Spin(t, b.Node.Poll)
	}
	require.Equal(t, []byte{0, 7, 8, 9, 0}, to.Bytes)
	awaitWrites(t, a, b, 0)
}

func TestPieceOutsideItsTargetFailsTheConnection(t *testing.T) {
	for name, keyOf := range map[string]func(b *linktest.End, to *linktest.Buffer) link.Key{
		"unknown":      func(_ *linktest.End, to *linktest.Buffer) link.Key { return link.Key{ID: to.Key.ID + 1} },
		"over the end": func(_ *linktest.End, to *linktest.Buffer) link.Key { return link.Key{ID: to.Key.ID, Addr: 7} },
		"far away":     func(_ *linktest.End, to *linktest.Buffer) link.Key { return link.Key{ID: to.Key.ID, Addr: 1<<64 - 1} },
		"released": func(b *linktest.End, to *linktest.Buffer) link.Key {
			to.Release()
			b.Prepare(to.Bytes, link.Target)
			return to.Key
		},
		"another peer's": func(b *linktest.End, to *linktest.Buffer) link.Key {
			_, other := linktest.Connect(t, linktest.MustOpen(t, Open), b.Node)
			return other.Prepare(to.Bytes, link.Target).Key
		},
	} {
		a, b := pair(t)
		memory := make([]byte, 16)
		inject(t, a, piece(keyOf(b, b.Prepare(memory[:8], link.Target)), 1, 2))
		linktest.Spin(t, func() bool { return b.Err != nil }, b.Node)
		require.ErrorIs(t, b.Err, errBadKey, name)
		require.Equal(t, make([]byte, 16), memory, name)
	}
}

func TestTargetReleasedInMidPieceIsLeftAlone(t *testing.T) {
	a, b := pair(t)
	to := b.Prepare(make([]byte, 2), link.Target)
	wire := piece(to.Key, 1, 2)
	inject(t, a, wire[:len(wire)-1])
	linktest.Spin(t, func() bool { return b.Motions > 0 }, b.Node)
	to.Release()
	inject(t, a, wire[len(wire)-1:])
	linktest.Spin(t, func() bool { return b.Err != nil }, b.Node)
	require.ErrorIs(t, b.Err, errBadKey)
	require.Equal(t, []byte{1, 0}, to.Bytes)
}

// The source is the caller's again after Closed, and the peer gets none of its new bytes.
func TestEndingAbandonsAWrite(t *testing.T) {
	for _, end := range []func(*linktest.End){(*linktest.End).Cut, (*linktest.End).Shutdown} {
		a, b := pair(t)
		from, to := prepared(a, b, pastTheKernel)
		clear(from.Bytes)
		from.Write(to.Key, 0, pastTheKernel, 1)
		linktest.Spin(t, func() bool { return inner(a).pieceLeft > 0 }, a.Node)
		end(a)
		require.NoError(t, a.Node.Await(func() bool { return a.IsClosed }))
		linktest.Fill(from.Bytes, 2)
		linktest.Spin(t, func() bool { return b.Err != nil }, a.Node, b.Node)
		require.Empty(t, a.Tokens)
		require.False(t, slices.ContainsFunc(to.Bytes, func(got byte) bool { return got != 0 }))
	}
}

func TestReadFailsTheConnection(t *testing.T) {
	a, _ := pair(t)
	a.Prepare(make([]byte, 8), link.Target).Read(link.Key{}, 0, 8, 1)
	require.NoError(t, a.Node.Await(func() bool { return a.Err != nil }))
	require.ErrorIs(t, a.Err, errBadKey)
}

func TestStreamsGetNoMoverButKeepTheCarrier(t *testing.T) {
	a, _ := pair(t)
	require.NotImplements(t, (*link.Mover)(nil), link.FramesOnly(a.Conn))
	require.Implements(t, (*link.Carrier)(nil), link.FramesOnly(a.Conn))
}

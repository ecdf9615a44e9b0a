package linktest

import (
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
)

// transferSize spans many packets or slices, and fits a small memlock limit.
const transferSize = 1 << 20

// movers are two connected ends, each with adopted memory.
type movers struct {
	*suite
	a, b       *End
	memA, memB *link.Memory
}

func (s *suite) movers() *movers {
	m := &movers{suite: s, memA: NewMemory(s, transferSize), memB: NewMemory(s, transferSize)}
	nodeA, nodeB := s.node(), s.node()
	// Memory may be adopted before a connection is made, or after.
	nodeA.Do(func() { nodeA.Link.Adopt(m.memA) })
	m.a, m.b = Connect(s, nodeA, nodeB)
	nodeB.Do(func() { nodeB.Link.Adopt(m.memB) })
	if _, ok := m.a.Conn.(link.Mover); !ok {
		s.Skip("the connection is no Mover")
	}
	return m
}

// Buffer is a prepared [link.Region] and what it covers.
type Buffer struct {
	Bytes  []byte
	Key    link.Key
	HasKey bool

	end    *End
	region link.Region
}

// Prepare makes buf ready for transfers, or returns nil if the link declines.
func (e *End) Prepare(buf []byte, role link.Role) (b *Buffer) {
	e.Node.Do(func() {
		if region := e.Conn.(link.Mover).Prepare(buf, role); region != nil {
			b = &Buffer{Bytes: buf, end: e, region: region}
			b.Key, b.HasKey = region.Key()
		}
	})
	return b
}

// Release releases the region, if there is one.
func (b *Buffer) Release() {
	if b != nil {
		b.end.Node.Do(b.region.Release)
	}
}

// Read starts to fill b.Bytes[from:to] from the same range behind key.
func (b *Buffer) Read(key link.Key, from, to int, t link.Token) {
	key.Addr += uint64(from)
	b.end.Node.Do(func() { b.end.Conn.(link.Mover).Read(b.region, b.Bytes[from:to], key, t) })
}

// Write starts to copy b.Bytes[from:to] to the same range behind key.
func (b *Buffer) Write(key link.Key, from, to int, t link.Token) {
	key.Addr += uint64(from)
	b.end.Node.Do(func() { b.end.Conn.(link.Mover).Write(b.region, b.Bytes[from:to], key, t) })
}

// readable prepares all of a's adopted memory, filled, and a target at b.
func (m *movers) readable() (source, target *Buffer) {
	m.Helper()
	Fill(m.memA.Bytes, 1)
	source, target = m.a.Prepare(m.memA.Bytes, link.Source), m.b.Prepare(make([]byte, transferSize), link.Target)
	if source != nil && !source.HasKey && target != nil && target.HasKey {
		m.Skip("the link only writes")
	}
	require.True(m, source != nil && source.HasKey && target != nil, "the link cannot read adopted memory")
	return source, target
}

// moved sleeps e until just the given transfers have succeeded. The peer does
// not poll, since a link that can read needs no help from it.
func (m *movers) moved(e *End, tokens ...link.Token) {
	m.Helper()
	require.NoError(m, e.Node.Await(func() bool { return len(e.Tokens) >= len(tokens) || e.Err != nil }))
	require.NoError(m, e.Err)
	require.ElementsMatch(m, tokens, e.Tokens)
	e.Tokens = nil
}

// move sends src at a to the middle of dst at b, by whatever keys the link gives:
// both ends move half if they can. It reports whether anything could move.
func (m *movers) move(src, dst []byte, seed int) bool {
	m.Helper()
	size := len(src)
	Fill(src, seed)
	clear(dst)
	source, target := m.a.Prepare(src, link.Source), m.b.Prepare(dst[1:1+size], link.Target)
	defer source.Release()
	defer target.Release()
	if source == nil || target == nil || !source.HasKey && !target.HasKey {
		return false
	}
	split := size / 2
	if !target.HasKey {
		split = size
	} else if !source.HasKey {
		split = 0
	}
	if split < size {
		source.Write(target.Key, split, size, 1<<63)
		if !source.HasKey {
			Spin(m, func() bool { return len(m.a.Tokens) > 0 }, m.a.Node, m.b.Node)
		}
		m.moved(m.a, 1<<63)
	}
	if split > 0 {
		target.Read(source.Key, 0, split, 0)
		m.moved(m.b, 0)
	}
	// The engine learns of a Write from a frame sent after it has succeeded.
	m.send(m.a, m.b, 8)
	m.deliver(m.a, m.b)
	require.True(m, Filled(target.Bytes, seed), "%d bytes arrived changed", size)
	require.Zero(m, dst[0]|dst[1+size], "a transfer of %d bytes overran", size)
	return true
}

func testTransfers(s *suite) {
	m := s.movers()
	moved := 0
	for i, size := range []int{1, 4097, 70_001, transferSize - 3} {
		for j, src := range [][]byte{make([]byte, size), m.memA.Bytes[3 : 3+size]} {
			for k, dst := range [][]byte{make([]byte, size+2), m.memB.Bytes[:size+2]} {
				if m.move(src, dst, 4*i+2*j+k) {
					moved++
				}
			}
		}
	}
	require.Positive(s, moved, "the link declined every transfer")
}

// testQueuedTransfers starts more reads than a send queue holds, without polling.
func testQueuedTransfers(s *suite) {
	const count, part = 1024, 256
	m := s.movers()
	source, target := m.readable()
	var tokens []link.Token
	for i := range count {
		tokens = append(tokens, link.Token(i))
		target.Read(source.Key, i*part, (i+1)*part, link.Token(i))
	}
	m.moved(m.b, tokens...)
	require.True(s, Filled(target.Bytes[:count*part], 1))
	source.Release()
	target.Release()
}

// testForget reads from a region whose memory has been forgotten and its file
// closed, then checks that memory adopted later is not taken for it.
func testForget(s *suite) {
	next := NewMemory(s, transferSize)
	m := s.movers()
	source, target := m.readable()
	m.a.Node.Do(func() { m.a.Node.Link.Forget(m.memA) })
	require.NoError(s, m.memA.File.Close())
	m.send(m.a, m.b, 8)
	m.deliver(m.a, m.b)
	target.Read(source.Key, 0, transferSize, 1)
	m.moved(m.b, 1)
	require.True(s, Filled(target.Bytes, 1))
	source.Release()
	target.Release()

	m.a.Node.Do(func() { m.a.Node.Link.Adopt(next) })
	require.True(s, m.move(next.Bytes, make([]byte, transferSize+2), 2))
	m.move(m.memA.Bytes, make([]byte, transferSize+2), 3) // now like any other memory
}

// broken waits for e to fail with no transfer having succeeded, then cuts it.
func (m *movers) broken(e *End) {
	m.Helper()
	require.NoError(m, e.Node.Await(func() bool { return e.Err != nil || len(e.Tokens) > 0 }))
	require.Empty(m, e.Tokens)
	require.False(m, e.Send(8), "a failed connection has room")
	e.Cut()
	m.awaitClosed(e)
}

func testReadWithBadKey(s *suite) {
	m := s.movers()
	source, target := m.readable()
	source.Key.Addr += 1 << 40
	target.Read(source.Key, 0, 4096, 1)
	m.broken(m.b)
	target.Release()
	m.a.Cut()
	m.awaitClosed(m.a)
	source.Release()
}

// testCutSource reuses the source as soon as Closed allows. A read that was under
// way has the old bytes or fails, and one that starts later fails.
func testCutSource(s *suite) {
	m := s.movers()
	source, target := m.readable()
	target.Read(source.Key, 0, transferSize, 1)
	m.b.Node.Poll()
	m.a.Cut()
	m.awaitClosed(m.a)
	source.Release()
	clear(source.Bytes)
	require.NoError(s, m.b.Node.Await(func() bool { return m.b.Err != nil || len(m.b.Tokens) > 0 }))
	if len(m.b.Tokens) > 0 {
		require.True(s, Filled(target.Bytes, 1), "a read succeeded with bytes written after Closed")
		m.b.Tokens = nil
	}
	if m.b.Err == nil {
		target.Read(source.Key, 0, 4096, 2)
	}
	m.broken(m.b)
	target.Release()
}

// testCutReader checks that a target is left alone once Closed has come.
func testCutReader(s *suite) {
	m := s.movers()
	source, target := m.readable()
	target.Read(source.Key, 0, transferSize, 1)
	m.b.Node.Poll()
	m.b.Cut()
	m.awaitClosed(m.b)
	Fill(target.Bytes, 2)
	for range 100 {
		m.a.Node.Poll()
		m.b.Node.Poll()
	}
	m.a.Cut()
	m.awaitClosed(m.a)
	require.True(s, Filled(target.Bytes, 2), "the target was written after Closed")
	source.Release()
	target.Release()
}

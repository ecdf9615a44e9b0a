package linktest

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
)

// headerSize is what the engine puts before the payload of a frame.
const headerSize = 16

// runner drives a connection with no checks and no lock, to measure the link alone.
type runner struct {
	link     link.Link
	conn     link.Conn
	buf      []byte // payloads go from it and into it, in turn
	filled   int
	received int // payload bytes
}

func runners(tb testing.TB, open Opener, size int) (a, b *runner) {
	ab, ba, err := Dial(MustOpen(tb, open), MustOpen(tb, open))
	require.NoError(tb, err)
	start := func(e *End) *runner {
		r := &runner{link: e.Node.Link, conn: e.Conn, buf: make([]byte, size)}
		Fill(r.buf, 1)
		r.conn.Start(r)
		return r
	}
	return start(ab), start(ba)
}

func (r *runner) Frame(frame []byte) {
	n := copy(r.buf[r.filled:], frame[headerSize:])
	r.received += n
	if r.filled += n; r.filled == len(r.buf) {
		r.filled = 0
	}
}

func (*runner) Moved(link.Token) {}
func (*runner) Moving()          {}
func (*runner) Closed()          {}
func (*runner) Failed(err error) { panic(err) }

// send streams the buffer in frames whose payloads are whole pages.
func (r *runner) send() {
	chunk := (r.conn.Traits().MaxFrame - headerSize) &^ 4095
	for rest := r.buf; len(rest) > 0; {
		n := min(len(rest), chunk)
		if room := r.conn.Reserve(headerSize + n); room != nil {
			commit(r.conn, room, headerSize, rest[:n])
			rest = rest[n:]
		} else {
			r.link.Poll()
		}
	}
}

func (r *runner) receive() {
	for r.received < len(r.buf) {
		r.link.Poll()
	}
	r.received -= len(r.buf)
}

// ForbidAllocation fails the test if a small frame's round trip allocates.
func ForbidAllocation(t *testing.T, open Opener) {
	a, b := runners(t, open, 8)
	require.Zero(t, testing.AllocsPerRun(300, func() {
		a.send()
		b.receive()
		b.send()
		a.receive()
	}))
}

// Benchmark measures a link whose MaxFrame exceeds a page, with a core for each end.
func Benchmark(b *testing.B, open Opener) {
	if runtime.GOMAXPROCS(0) < 2 {
		b.Skip("both ends spin, so each needs a core")
	}
	b.Run("RoundTrip", func(b *testing.B) {
		race(b, open, 8, func(r *runner) { r.send(); r.receive() }, func(r *runner) { r.receive(); r.send() })
	})
	for _, size := range []int{1 << 20, 16 << 20} {
		b.Run(fmt.Sprint("Stream/", size), func(b *testing.B) {
			b.SetBytes(int64(size))
			race(b, open, size, (*runner).send, (*runner).receive)
		})
	}
	for _, count := range []int{1, 64} {
		b.Run(fmt.Sprint("EmptyPoll/", count), func(b *testing.B) {
			hub, peer := MustOpen(b, open), MustOpen(b, open)
			for range count {
				Connect(b, hub, peer)
			}
			for b.Loop() {
				hub.Link.Poll()
			}
		})
	}
}

// race runs each end's step b.N times.
func race(b *testing.B, open Opener, size int, first, second func(*runner)) {
	x, y := runners(b, open, size)
	var done atomic.Bool
	b.ResetTimer()
	go func() {
		defer done.Store(true)
		for range b.N {
			second(y)
		}
	}()
	for range b.N {
		first(x)
	}
	for !done.Load() {
		x.link.Poll()
	}
	b.StopTimer()
}

package qp

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
)

// runner drives one end with nothing in the way, and only counts its events.
// It holds the engine's lock for the whole test.
type runner struct {
	link          link.Link
	conn          *conn
	frames, moved int
}

func (r *runner) Frame([]byte)     { r.frames++ }
func (r *runner) Moved(link.Token) { r.moved++ }
func (*runner) Moving()            {}
func (r *runner) Failed(err error) { panic(err) }
func (r *runner) Closed()          {}

func runners(tb testing.TB, m, n *linktest.Node) (a, b *runner) {
	start := func(e *linktest.End) *runner {
		r := &runner{link: e.Node.Link, conn: e.Conn.(*conn)}
		e.Node.Host.Lock()
		tb.Cleanup(e.Node.Host.Unlock)
		r.conn.Start(r)
		return r
	}
	ab, ba, err := linktest.Dial(m, n)
	require.NoError(tb, err)
	return start(ab), start(ba)
}

func (r *runner) send(size int) bool {
	room := r.conn.Reserve(size) != nil
	if room {
		r.conn.Commit(size)
	}
	return room
}

func (r *runner) sendPolling(size int, peer *runner) {
	for !r.send(size) {
		peer.link.Poll()
		r.link.Poll()
	}
}

func (r *runner) awaitFrames(count int) {
	for r.frames < count {
		r.link.Poll()
	}
}

// overFake times step, which sends one frame. The time includes the fake's own.
func overFake(b *testing.B, step func(x, y *runner)) {
	lab := newLab(b, roce, Config{})
	x, y := runners(b, lab.node(), lab.node())
	before := lab.Stats()
	b.ReportAllocs()
	for b.Loop() {
		step(x, y)
	}
	after := lab.Stats()
	b.ReportMetric(float64(after.Sends-before.Sends)/float64(b.N), "WRs/frame")
	b.ReportMetric(float64(after.Signalled-before.Signalled)/float64(b.N), "signalled/frame")
	b.ReportMetric(float64(after.Crossings-before.Crossings)/float64(b.N), "crossings/frame")
}

func BenchmarkFake(b *testing.B) {
	b.Run("PingPong", func(b *testing.B) {
		overFake(b, func(x, y *runner) {
			if y.frames > x.frames {
				x, y = y, x
			}
			x.sendPolling(24, y)
			x.link.Poll()
			y.link.Poll()
		})
	})
	b.Run("StreamSmall", func(b *testing.B) { overFake(b, func(x, y *runner) { x.sendPolling(24, y) }) })
	b.Run("StreamFull", func(b *testing.B) { overFake(b, func(x, y *runner) { x.sendPolling(maxFrame, y) }) })
}

func BenchmarkCachedPrepare(b *testing.B) {
	const count, size = 1024, 4096
	lab := newLab(b, roce, Config{})
	x, _ := runners(b, lab.node(), lab.node())
	pool := make([]byte, count*size)
	for i := 0; b.Loop(); i++ {
		x.conn.Prepare(pool[i%count*size:][:size], link.Source).Release()
	}
}

// overRXE runs each end on its own goroutine, as two ranks would.
func overRXE(b *testing.B, prepare func(x, y *runner) (runX, runY func())) {
	runX, runY := prepare(runners(b, rxeNode(b), rxeNode(b)))
	b.ResetTimer()
	var both sync.WaitGroup
	both.Go(runX)
	both.Go(runY)
	both.Wait()
	b.StopTimer()
}

func BenchmarkRXE(b *testing.B) {
	b.Run("PingPong", benchmarkPingPong)
	b.Run("Transfer64KiB", func(b *testing.B) { benchmarkTransfer(b, 64<<10) })
	b.Run("Transfer1MiB", func(b *testing.B) { benchmarkTransfer(b, 1<<20) })
}

// benchmarkPingPong reports the median, as ib_send_lat's t_typical does.
func benchmarkPingPong(b *testing.B) {
	rounds := make([]time.Duration, b.N)
	overRXE(b, func(x, y *runner) (ping, pong func()) {
		ping = func() {
			for i := range rounds {
				start := time.Now()
				x.sendPolling(24, x)
				x.awaitFrames(i + 1)
				rounds[i] = time.Since(start)
			}
		}
		pong = func() {
			for i := range rounds {
				y.awaitFrames(i + 1)
				y.sendPolling(24, y)
			}
		}
		return ping, pong
	})
	slices.Sort(rounds)
	b.ReportMetric(rounds[b.N/2].Seconds()*1e6/2, "µs/hop")
}

func benchmarkTransfer(b *testing.B, size int) {
	const window = 16
	b.SetBytes(int64(size))
	src, dst := make([]byte, size), make([]byte, size)
	overRXE(b, func(x, y *runner) (runX, runY func()) {
		source, target := x.conn.Prepare(src, link.Source), y.conn.Prepare(dst, link.Target)
		from, _ := source.Key()
		to, _ := target.Key()
		to.Addr += uint64(size / 2)
		repeat := func(r *runner, start func()) {
			for started := 0; r.moved < b.N; r.link.Poll() {
				for ; started < min(b.N, r.moved+window); started++ {
					start()
				}
			}
		}
		return func() { repeat(x, func() { x.conn.Write(source, src[size/2:], to, 0) }) },
			func() { repeat(y, func() { y.conn.Read(target, dst[:size/2], from, 0) }) }
	})
}

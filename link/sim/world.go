// Package sim is an in-memory network for testing the protocol engine, made to
// run under testing/synctest. It is a building block, not a stable API.
//
// It is as unkind as the contracts in package link allow, and as strict: it
// delays everything, wakes an engine only when asked to, goes on moving memory
// between Cut and Closed, and reports every rule that an engine breaks.
//
// A seed fixes the world's shape and its stream of choices. It does not fix Go's
// scheduler, so a failure may take several runs of its seed to show again.
package sim

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ibex-rdma/ibex/link"
)

// Config is the shape of every connection in a world.
type Config struct {
	MaxFrame, Solo int
	// Queue is how many frames may be sent and not yet polled.
	Queue int
	// Each delay is the most that one step takes. Frames and signals are delayed
	// apart, so either may overtake the other.
	FrameDelay, SignalDelay, ConnectDelay time.Duration
	// Quiet keeps the end of a link from its other side, as on rxe.
	Quiet bool

	// Mover makes connections implement [link.Mover].
	Mover bool
	// SourceKeys and TargetKeys say which regions the peer can reach.
	SourceKeys, TargetKeys bool
	// PieceDelay is the most that each piece of a read or a write takes.
	PieceDelay time.Duration
	// Refusals is the share of calls to Prepare that return nil.
	Refusals float64
}

// RandomConfig draws a shape, favouring the extremes.
func RandomConfig(r *rand.Rand) Config {
	delay := func() time.Duration { return time.Duration(pick(r, 0, 5, 100, 1000)) * time.Microsecond }
	return Config{
		MaxFrame: pick(r, link.MinFrame, link.MinFrame, 500, 1024),
		Solo:     pick(r, 1, 4), Queue: pick(r, 1, 2, 16),
		FrameDelay: delay() / 4, SignalDelay: delay(), ConnectDelay: delay(), PieceDelay: 2 * delay(),
		Quiet: r.IntN(2) == 0, Mover: r.IntN(4) > 0,
		SourceKeys: r.IntN(3) > 0, TargetKeys: r.IntN(3) > 0, Refusals: pick(r, 0, 0.3),
	}
}

func pick[T int | float64](r *rand.Rand, choices ...T) T {
	return choices[r.IntN(len(choices))]
}

// Reporter hears of broken rules. A *testing.T is one.
type Reporter interface {
	Errorf(format string, args ...any)
}

// World is a set of ranks and the wires between them.
type World struct {
	cfg    Config
	report Reporter
	nodes  []*Node

	mu   sync.Mutex // guards everything in the package; never held around a call to an engine
	rand *rand.Rand
}

// NewWorld makes a world of the given number of ranks.
func NewWorld(report Reporter, seed uint64, size int, cfg Config) *World {
	w := &World{cfg: cfg, report: report, rand: rand.New(rand.NewPCG(seed, 0))}
	for rank := range size {
		w.nodes = append(w.nodes, newNode(w, rank, size))
	}
	return w
}

// Node returns a rank's link.
func (w *World) Node(rank int) *Node { return w.nodes[rank] }

// Pause holds up, for d, everything on its way to or from a rank.
func (w *World) Pause(rank int, d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodes[rank].pausedUntil = time.Now().Add(d)
}

// Break fails rank's end of its link to peer, if there is one, and spares the control channel.
func (w *World) Break(rank, peer int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := w.nodes[rank].peers[peer].conn; c != nil {
		c.fail(errBroken)
	}
}

// Kill ends a rank as its peers see it. Its own engine finds them all gone, and
// must still be closed.
func (w *World) Kill(rank int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.nodes[rank]
	n.dead = true
	for _, p := range n.peers {
		if p.conn != nil {
			p.conn.fail(errDead)
			p.control.hangUp()
		}
	}
}

// Audit reports every engine that would sleep through its next event. Call it
// while all goroutines are blocked, as after synctest.Wait.
func (w *World) Audit() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, n := range w.nodes {
		if !n.sleeper.forever {
			continue
		}
		n.require(n.armed, "sleeps for good with its link unarmed")
		n.require(!n.reserved(), "sleeps for good on a frame that it has not committed")
	}
}

// CheckReleased reports whatever the engines, which have all ended, left open.
func (w *World) CheckReleased() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, n := range w.nodes {
		n.require(n.closed && n.sleeper.closed && n.refusal != nil, "left its link, sleeper or network open")
		for _, p := range n.peers {
			n.require(p.conn == nil || p.control.closed, "left a control channel open")
		}
	}
}

// upTo draws a delay.
func (w *World) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.rand.Int64N(int64(limit) + 1))
}

// after runs f under the lock once d has passed and none of the nodes is paused.
func (w *World) after(d time.Duration, f func(), nodes ...*Node) {
	for _, n := range nodes {
		d = max(d, time.Until(n.pausedUntil))
	}
	if d <= 0 {
		f()
		return
	}
	time.AfterFunc(d, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.after(0, f, nodes...)
	})
}

// lane carries things one way between two nodes, each with a delay, in order.
type lane struct {
	from, to *Node
	delay    time.Duration
	underWay []func()
}

// carry runs arrive under the lock. Whichever timer fires takes the oldest along.
func (l *lane) carry(arrive func()) {
	w := l.from.world
	l.underWay = append(l.underWay, arrive)
	w.after(w.upTo(l.delay), func() {
		oldest := l.underWay[0]
		l.underWay = l.underWay[1:]
		oldest()
	}, l.from, l.to)
}

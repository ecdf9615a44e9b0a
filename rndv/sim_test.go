package rndv

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/sim"
	"github.com/ibex-rdma/ibex/link/sim/simtest"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// TestSimulation runs random programs against the model. IBEX_TEST_SEEDS sets
// how many, and IBEX_TEST_SEED picks one.
func TestSimulation(t *testing.T) {
	simtest.EachSeed(t, seedCount(t), func(t *testing.T, seed uint64) { newScenario(t, seed).run() })
}

// TestSpinningWaiters runs such programs on the real clock, where waiters poll
// and hand that task on to each other.
func TestSpinningWaiters(t *testing.T) {
	for seed := range 1 + seedCount(t)/60 {
		s := newScenario(t, seed)
		s.plot = calm
		mopping, stopMopping := context.WithCancel(t.Context())
		for rank, e := range s.engines {
			e.cfg.NoSpin, e.cfg.Grace = false, eternity
			s.workers.Go(func() { s.runRank(mopping, rank, 20*s.pace) })
		}
		s.workers.Wait()
		stopMopping()
		s.others.Wait()
		for _, e := range s.engines { // at once, as a freed send may await a rank's refusal
			s.others.Go(func() { _ = e.Finalize(t.Context()) })
		}
		s.others.Wait()
		s.check()
		require.False(t, t.Failed(), "seed %d", seed)
	}
}

func seedCount(t *testing.T) uint64 {
	if rxetest.InVM() {
		return simtest.SeedCount(t, 4)
	}
	return simtest.SeedCount(t, 240)
}

// plot is what happens to a scenario's programs.
type plot string

const (
	calm    plot = "calm"    // they run to their end, so nothing may fail or be left
	orderly plot = "orderly" // each rank closes in mid-flight; so do they in the plots below
	killed  plot = "killed"  // the victim dies
	broken  plot = "broken"  // a link of the victim's fails
	stalled plot = "stalled" // the victim is unreachable for longer than the grace time
	hasty   plot = "hasty"   // the victim's Finalize runs out of time
	aborted plot = "aborted" // the victim aborts
)

// Each rank has two contexts for messages, and one for collectives.
const (
	families         = 3
	collectiveFamily = families - 1
)

const hugeFrame = 64 << 10

// scenario is one seed's run.
type scenario struct {
	*cluster
	seed   uint64
	cfg    sim.Config
	model  model
	plot   plot
	victim int
	pace   time.Duration // about one round trip
	blocks []int         // the size of each collective

	contexts        [][families]*Context
	closing         []atomic.Bool // the rank has begun to free something
	dropped         atomic.Bool   // a probed message went with its session
	workers, others sync.WaitGroup
}

func newScenario(t *testing.T, seed uint64) *scenario {
	r := rand.New(rand.NewPCG(seed, 1))
	size, cfg := 2+r.IntN(3), sim.RandomConfig(r)
	if r.IntN(40) == 0 { // so that a flood runs out of credit
		cfg.MaxFrame = hugeFrame
	}
	plots := []plot{calm, calm, calm, orderly, orderly, killed, broken, stalled, hasty, aborted}
	s := &scenario{
		cluster: newCluster(t, seed, size, cfg), seed: seed, cfg: cfg, model: model{t: t},
		plot: plots[r.IntN(len(plots))], victim: r.IntN(size), pace: 10*time.Microsecond + cfg.FrameDelay,
		contexts: make([][families]*Context, size), closing: make([]atomic.Bool, size),
	}
	for range 4 {
		s.blocks = append(s.blocks, r.IntN(3)*r.IntN(cfg.MaxFrame))
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s, %d ranks, victim %d, %+v", s.plot, size, s.victim, cfg)
		}
	})
	return s
}

// newWorker gives each role its own stream of choices.
func (s *scenario) newWorker(rank, family, role int) *worker {
	stream := uint64(1+rank)<<16 | uint64(family)<<8 | uint64(role)
	return &worker{scenario: s, Rand: rand.New(rand.NewPCG(s.seed, stream)), family: family}
}

// intact reports whether no fault can reach an operation of a's that needs b.
func (s *scenario) intact(a, b int) bool {
	return s.plot == calm || s.plot == orderly || s.plot != aborted && a != s.victim && b != s.victim && b != AnySource
}

// judge fails the test if nothing in the plot explains an error that rank got
// from an operation with peer.
func (s *scenario) judge(rank, peer int, err error) {
	lost, isLost := errors.AsType[*PeerError](err)
	switch {
	case err == nil:
		return
	case isLost:
		assert.NotContains(s.t, err.Error(), "broke the protocol")
		if peer == AnySource && s.plot != calm && s.plot != orderly {
			return
		}
		if !s.intact(rank, lost.Rank) || s.plot != calm && errors.Is(err, link.ErrPeerClosed) {
			return
		}
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled),
		errors.Is(err, ErrTruncated), errors.Is(err, ErrRetracted):
		return
	}
	if !s.closing[rank].Load() || !errors.Is(err, ErrClosed) && !errors.Is(err, ErrLinger) && !errors.Is(err, ErrCommFailed) {
		s.t.Errorf("rank %d got an error that nothing explains: %v", rank, err)
	}
}

func (s *scenario) run() {
	mopping, stopMopping := context.WithCancel(context.Background())
	defer stopMopping()
	director := s.newWorker(len(s.members), 0, 0)
	span := 150 * s.pace
	for rank := range s.members {
		s.workers.Go(func() { s.runRank(mopping, rank, span) })
	}
	for range 3 {
		rank, length := director.IntN(len(s.members)), 4*director.moment()
		if s.plot != stalled {
			s.later(director, span, func() { s.Pause(rank, length) })
		}
	}
	other := director.IntN(len(s.members))
	s.later(director, span, func() { s.strike(other) })
	for range 100 {
		time.Sleep(span / 50)
		synctest.Wait()
		s.Audit()
	}
	s.workers.Wait()
	if s.plot == calm {
		time.Sleep(settling)
		stopMopping()
		s.others.Wait()
		s.model.checkAllReceived()
		s.endCalmly(director)
	}
	s.others.Wait()
	for _, e := range s.engines {
		<-e.Done()
	}
	time.Sleep(2 * linger) // for what is still on the wires
	s.check()
}

// later runs f at some time within span.
func (s *scenario) later(w *worker, span time.Duration, f func()) {
	delay := time.Duration(w.Int64N(int64(span)))
	s.others.Go(func() {
		time.Sleep(delay)
		f()
	})
}

func (s *scenario) strike(other int) {
	switch s.plot {
	case killed:
		s.Kill(s.victim)
	case broken:
		s.Break(s.victim, other)
	case stalled:
		s.Pause(s.victim, 3*grace)
	default:
	}
}

func (s *scenario) runRank(mopping context.Context, rank int, span time.Duration) {
	main := s.newWorker(rank, families, 0)
	time.Sleep(main.moment())
	s.start(rank)
	if s.plot != calm {
		s.later(main, span<<main.IntN(3)/2, func() { s.closeSession(s.newWorker(rank, families, 1), rank) })
	}
	for family := range families {
		time.Sleep(time.Duration(family) * main.moment())
		c, err := s.open(rank, family, []int{0, 64, s.largest(), s.largest()}[main.IntN(4)])
		if err != nil {
			s.judge(rank, rank, err)
			return
		}
		s.contexts[rank][family] = c
		hire := func(role int) *worker {
			w := s.newWorker(rank, family, role)
			w.context = c
			return w
		}
		if family == collectiveFamily {
			s.workers.Go(func() { hire(0).gather(); c.Free() })
			continue
		}
		s.later(main, span, func() { hire(0).mopUp(mopping) })
		for role := range 3 - family {
			s.workers.Go(func() { hire(1 + role).run(25) })
		}
		if s.plot != calm && main.oneIn(4) {
			s.later(main, span, func() { s.closeContext(hire(9)) })
		}
	}
}

func disconnect(ctx context.Context, c *Context) error {
	return c.Disconnect(ctx, func(k Collective) error {
		_, err := allgather(ctx, k, nil)
		return err
	})
}

func (s *scenario) closeContext(w *worker) {
	s.closing[w.context.rank].Store(true)
	if w.oneIn(2) {
		w.context.Free()
		return
	}
	ctx, stop := w.soon()
	defer stop()
	s.judge(w.context.rank, AnySource, disconnect(ctx, w.context))
}

func (s *scenario) closeSession(w *worker, rank int) {
	e := s.engines[rank]
	s.closing[rank].Store(true)
	switch {
	case rank == s.victim && s.plot == aborted:
		e.Abort("on purpose", s.members)
	case rank == s.victim && s.plot == hasty:
		ctx, stop := w.soon()
		defer stop()
		_ = e.Finalize(ctx)
	case w.oneIn(2):
		if e.Free(); w.oneIn(2) {
			return
		}
		time.Sleep(w.moment())
		fallthrough
	default:
		_ = e.Finalize(context.Background())
	}
}

// endCalmly ends every context, checks that nothing is left, and closes the sessions.
func (s *scenario) endCalmly(w *worker) {
	disconnecting := w.oneIn(2)
	for rank := range s.members {
		s.later(w, s.pace, func() {
			for _, c := range s.contexts[rank][:collectiveFamily] {
				if disconnecting {
					assert.NoError(s.t, disconnect(context.Background(), c))
				}
				c.Free()
			}
		})
	}
	s.others.Wait()
	time.Sleep(settling)
	s.checkIdle()
	for rank, e := range s.engines {
		closer := s.newWorker(rank, families, 1)
		s.later(w, 10*s.pace, func() {
			s.closeSession(closer, rank)
			<-e.Done()
			assert.NoError(s.t, e.Err())
		})
	}
}

// check judges a run that has ended, and holds a teardown that reported no error to its word.
func (s *scenario) check() {
	s.CheckReleased()
	s.model.check(func(a, b int) bool { return s.intact(a, b) && !s.dropped.Load() })
	for rank, e := range s.engines {
		assert.Zero(s.t, [...]int{e.pending, e.wildcards, e.holds, e.connected, e.waking}, "rank %d", rank)
		if err := e.Err(); err != nil {
			assert.NotContains(s.t, err.Error(), "broke the protocol")
			continue
		}
		for id, p := range e.peers {
			arrived := s.engines[id].peer(PeerID(rank)).stats.MessagesReceived
			assert.Equal(s.t, p.stats.MessagesSent, arrived, "rank %d closed with no error; its messages at rank %d", rank, id)
		}
	}
}

package session_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link/sim"
	"github.com/ibex-rdma/ibex/link/sim/simtest"
	"github.com/ibex-rdma/ibex/session"
)

// TestSimulation runs one random program on every rank of a simulated network.
// Each step has a known result: it gives that, or an error that the mishap
// explains, and it never hangs. Then the survivors carry on, and close.
func TestSimulation(t *testing.T) {
	simtest.EachSeed(t, simtest.SeedCount(t, uint64(scaled(200, 3))), func(t *testing.T, seed uint64) {
		newDrama(t, seed).run()
	})
}

// mishap is what befalls the victim.
type mishap string

const (
	unharmed mishap = "nothing"
	givesUp  mishap = "gives up" // its context ends
	dies     mishap = "dies"
	leaves   mishap = "leaves" // it finalizes in mid-flight
	aborts   mishap = "aborts"
)

// drama is one seed's run.
type drama struct {
	*sim.World
	t            *testing.T
	seed         uint64
	cfg          sim.Config
	size, victim int
	mishap       mishap
	strikesAt    time.Duration
	pace         time.Duration // about one round trip
}

func newDrama(t *testing.T, seed uint64) *drama {
	r := rand.New(rand.NewPCG(seed, 1))
	d := &drama{t: t, seed: seed, cfg: sim.RandomConfig(r), size: 2 + r.IntN(4)}
	d.World, d.victim = sim.NewWorld(t, seed, d.size, d.cfg), r.IntN(d.size)
	d.mishap = []mishap{unharmed, unharmed, givesUp, dies, dies, leaves, aborts}[r.IntN(7)]
	d.pace = 10*time.Microsecond + d.cfg.FrameDelay
	d.strikesAt = time.Duration(r.Int64N(int64(2*d.cfg.ConnectDelay + 60*d.pace)))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%d ranks, rank %d %s at %v, %+v", d.size, d.victim, d.mishap, d.strikesAt, d.cfg)
		}
	})
	return d
}

func (d *drama) run() {
	var ranks sync.WaitGroup
	for rank := range d.size {
		s, err := session.InitSimulated(d.World, rank, d.size, session.Options{EagerLimit: 64 << (d.seed % 8)})
		require.NoError(d.t, err)
		a := &actor{
			drama: d, rank: world(d.t, s),
			script: rand.New(rand.NewPCG(d.seed, 2)), whim: rand.New(rand.NewPCG(d.seed, uint64(3+rank))),
		}
		ranks.Go(a.play)
	}
	for range 50 {
		time.Sleep(4 * d.pace)
		synctest.Wait()
		d.Audit()
	}
	ranks.Wait()
	time.Sleep(time.Minute) // for what is still on the wires
	d.CheckReleased()
}

// actor is one rank's part.
type actor struct {
	*drama
	rank
	script *rand.Rand // the same choices on every rank
	whim   *rand.Rand // this rank's own
}

func (a *actor) dawdle() { time.Sleep(time.Duration(a.whim.Int64N(int64(3 * a.pace)))) }

func (a *actor) play() {
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	var fate sync.WaitGroup
	if a.Rank() == a.victim {
		fate.Go(func() { a.suffer(giveUp) })
	}
	err := a.perform(ctx, a.Comm, 10)
	a.judge(err)
	fate.Wait()
	if a.mishap != unharmed && a.mishap != aborts && a.Rank() != a.victim {
		a.script = rand.New(rand.NewPCG(a.seed, 99))
		survivors := must(a.session.NewComm(ctx, must(a.Group().Exclude(a.victim))(a.t), "survivors", nil))(a.t)
		assert.NoError(a.t, survivors.Barrier(ctx), "the survivors") // some may come late
		assert.NoError(a.t, a.perform(ctx, survivors, 3), "the survivors")
	}

	a.dawdle()
	if a.whim.IntN(2) == 0 {
		a.session.Free()
	} else {
		_ = a.session.Finalize(context.Background())
	}
	<-a.session.Done()
	a.judge(a.session.Err())
}

func (a *actor) suffer(giveUp func()) {
	time.Sleep(a.strikesAt)
	switch a.mishap {
	case unharmed:
	case givesUp:
		giveUp()
	case dies:
		a.Kill(a.victim)
	case leaves:
		_ = a.session.Finalize(context.Background())
	case aborts:
		a.session.Abort(errors.New("on purpose"))
	}
}

// errStranded ends a wait for a rank that left the program after a failure.
var errStranded = errors.New("stranded")

func (a *actor) judge(err error) {
	if err == nil {
		return
	}
	assert.NotContains(a.t, err.Error(), "broke the protocol")
	_, explained := errors.AsType[*session.PeerError](err)
	explained = explained || errors.Is(err, session.ErrCommFailed) || errors.Is(err, errStranded) ||
		a.Rank() == a.victim && (errors.Is(err, context.Canceled) || errors.Is(err, session.ErrClosed))
	assert.True(a.t, explained && a.mishap != unharmed, "rank %d got an error that nothing explains: %v", a.Rank(), err)
}

// perform runs steps on c and the communicators made from it, and frees them all.
// It stops at the first failure, and then gives up a collective on each, which
// is how a program tells the others not to wait for it.
func (a *actor) perform(ctx context.Context, c *session.Comm, steps int) (err error) {
	defer func() {
		if err != nil {
			ended, end := context.WithCancel(ctx)
			end()
			_ = c.Barrier(ended)
		}
		c.Free()
	}()
	for ; steps > 0 && err == nil; steps-- {
		a.dawdle()
		size, choice := a.script.IntN(3)*a.script.IntN(2*a.cfg.MaxFrame), a.script.IntN(1000)
		step := []func(context.Context, *session.Comm, int, int) error{
			a.sum, a.broadcast, a.transpose, a.ring, a.ring, a.nest,
		}[a.script.IntN(6)]
		err = step(ctx, c, size, choice)
	}
	if err == nil && a.script.IntN(2) == 0 {
		err = c.Disconnect(ctx)
	}
	return err
}

func (a *actor) sum(ctx context.Context, c *session.Comm, size, _ int) error {
	got, want := make([]int, size/8), make([]int, size/8)
	for i := range got {
		got[i], want[i] = i<<c.Rank(), i*(1<<c.Size()-1)
	}
	err := c.Allreduce(ctx, got, got, session.Sum)
	assert.True(a.t, err != nil || slices.Equal(got, want), "a wrong sum")
	return err
}

// broadcast overlaps two collectives.
func (a *actor) broadcast(ctx context.Context, c *session.Comm, size, choice int) error {
	root, buf := choice%c.Size(), make([]byte, size)
	if c.Rank() == root {
		fill(buf, choice)
	}
	r, err := c.Ibcast(ctx, buf, root)
	if err != nil {
		return err
	}
	barrierErr := c.Barrier(ctx)
	_, err = r.Wait(context.Background())
	assert.True(a.t, err != nil || bytes.Equal(buf, pattern(size, choice)), "a wrong broadcast")
	return errors.Join(err, barrierErr)
}

func (a *actor) transpose(ctx context.Context, c *session.Comm, size, _ int) error {
	var buf, want []byte
	for other := range c.Size() {
		buf = append(buf, pattern(size/2, 8*c.Rank()+other)...)
		want = append(want, pattern(size/2, 8*other+c.Rank())...)
	}
	err := c.Alltoall(ctx, buf, buf)
	assert.True(a.t, err != nil || bytes.Equal(buf, want), "a wrong transposition")
	return err
}

// ring sends a message to the next rank, cancels it at some moment, and then says
// whether that was in time. The message must arrive if, and only if, it was not.
func (a *actor) ring(ctx context.Context, c *session.Comm, size, choice int) error {
	const tagMessage, tagOutcome = 0, 1
	ctx, stop := context.WithTimeout(ctx, 20*time.Second)
	defer stop()
	next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
	out, in := pattern(size, choice+c.Rank()), make([]byte, size)
	recv, err := c.Irecv(in, []int{previous, session.AnySource}[choice%2], tagMessage)
	if err != nil {
		return err
	}
	defer func() {
		_ = recv.Cancel()
		_, _ = recv.Wait(context.Background())
	}()
	send, err := c.IsendSync(out, next, tagMessage)
	if err != nil {
		return err
	}
	a.dawdle()
	_ = send.Cancel()
	sent, err := send.Wait(context.Background())
	clear(out)
	if err != nil {
		return err
	}
	cancelled := make([]bool, 1)
	if _, err = c.SendRecv(ctx, session.Bytes([]bool{sent.Canceled}), next, tagOutcome, session.Bytes(cancelled), previous, tagOutcome); err != nil {
		return stranded(err)
	}
	if cancelled[0] {
		assert.NoError(a.t, recv.Cancel())
	}
	got, err := recv.Wait(context.Background())
	switch {
	case err != nil:
		return err
	case got.Canceled:
		assert.True(a.t, cancelled[0] || a.mishap == leaves && a.Rank() == a.victim, "a message was lost")
	default:
		assert.False(a.t, cancelled[0], "a cancelled message arrived")
		assert.True(a.t, got.Source == previous && bytes.Equal(in, pattern(size, choice+previous)), "a wrong message")
	}
	// The next ring must not meet this one's receive.
	return stranded(c.Barrier(ctx))
}

func stranded(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", errStranded, err)
	}
	return err
}

// nest splits c by the parity of its ranks, in reverse order, and works on the halves.
func (a *actor) nest(ctx context.Context, c *session.Comm, _, choice int) error {
	outer := a.script
	defer func() { a.script = outer }()
	a.script = rand.New(rand.NewPCG(a.seed, outer.Uint64()))
	// A member whose Split fails never has the half, so no rank can tell the
	// others not to wait for it there: only a deadline ends that.
	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	colors := 1 + choice%2
	half, err := c.Split(ctx, c.Rank()%colors, -c.Rank())
	if err != nil {
		return stranded(err)
	}
	assert.Equal(a.t, (c.Size()-1-c.Rank())/colors, half.Rank())
	return stranded(a.perform(ctx, half, 2))
}

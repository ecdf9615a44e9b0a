package rndv

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/loop"
	"github.com/ibex-rdma/ibex/link/sim"
	"github.com/ibex-rdma/ibex/link/sim/simtest"
)

// Simulated times, far apart from each other and from the network's delays.
const (
	grace    = 5 * time.Second
	linger   = 40 * time.Second
	settling = 3 * time.Second // ends whatever is under way, short of grace
	eternity = simtest.Eternity
)

// plain is a link with every feature and no delay.
var plain = sim.Config{MaxFrame: 1024, Solo: 1, Queue: 16, Mover: true, SourceKeys: true, TargetKeys: true}

var simulate = simtest.Run

// cluster is real engines on a simulated network.
type cluster struct {
	*sim.World
	t       *testing.T
	engines []*Engine
	members []PeerID
}

func newCluster(t *testing.T, seed uint64, size int, cfg sim.Config) *cluster {
	c := &cluster{World: sim.NewWorld(t, seed, size, cfg), t: t}
	for rank := range size {
		c.members = append(c.members, PeerID(rank))
		c.engines = append(c.engines, New(Config{
			Self: PeerID(rank), Sleeper: c.Node(rank).Sleeper(), NoSpin: true,
			Linger: linger, Grace: grace, Released: func() error { return nil },
		}))
	}
	return c
}

// network adds the real link to oneself, as a session does.
type network struct {
	sim.Network[PeerID]
	engine    *Engine
	self      *loop.Link
	attaching sync.WaitGroup
}

func (n *network) Connect(id PeerID) {
	if id != n.engine.cfg.Self {
		n.Network.Connect(id)
		return
	}
	n.attaching.Go(func() { n.engine.Attach(id, n.self.Connection(), nil) })
}

func (n *network) Close(cause error) {
	n.Network.Close(cause)
	n.attaching.Wait()
}

func (c *cluster) start(rank int) {
	e := c.engines[rank]
	self := loop.Open(e.Host())
	e.Start([]link.Link{c.Node(rank), self}, func() Network {
		return &network{Network: sim.Open(c.Node(rank), e.Attach), engine: e, self: self}
	})
}

// open makes a context over all ranks.
func (c *cluster) open(rank, family, eagerLimit int) (*Context, error) {
	return c.engines[rank].OpenContext(wire.Family{byte(family)}, c.members, Hints{EagerLimit: eagerLimit})
}

// comm is a context whose calls must be accepted.
type comm struct {
	*Context
	t *testing.T
}

// join starts a rank, and returns its first context. The test's end aborts it.
func (c *cluster) join(rank int) comm {
	c.start(rank)
	c.t.Cleanup(func() {
		c.engines[rank].Abort("the test is over", nil)
		<-c.engines[rank].Done()
	})
	context, err := c.open(rank, 0, plain.MaxFrame)
	require.NoError(c.t, err)
	return comm{context, c.t}
}

// begin starts an operation, and lets it get as far as it can.
func (c comm) begin(kind Kind, buf []byte, rank, tag int) Ref {
	return c.beginSpec(Spec{Kind: kind, Buf: buf, Rank: rank, Tag: tag})
}

func (c comm) beginSpec(s Spec) Ref {
	r, err := c.Start(&s)
	require.NoError(c.t, err)
	time.Sleep(2 * standby)
	return r
}

func wait(r Ref) Status {
	var status Status
	_, _ = One(context.Background(), r, Wait, &status)
	return status
}

// allgather is one collective, in the rounds that package session uses.
func allgather(ctx context.Context, k Collective, mine []byte) ([]byte, error) {
	c := k.context
	size, block := len(c.members), len(mine)
	known := make([]byte, size*block)
	copy(known, mine)
	for have := 1; have < size; have *= 2 {
		n := min(have, size-have) * block
		_, err := c.Exchange(ctx, k.Send(known[:n], (c.rank-have+size)%size), k.Recv(known[have*block:][:n], (c.rank+have)%size))
		if err != nil {
			return nil, err
		}
	}
	return known, nil
}

// checkIdle asserts that engines with no work left hold nothing on its account.
func (c *cluster) checkIdle() {
	for _, e := range c.engines {
		e.lock()
		defer e.unlock()
	}
	for rank, e := range c.engines {
		for o := range e.ops.All() {
			c.t.Errorf("rank %d keeps an op of kind %d in phase %d", rank, o.Kind, o.phase)
		}
		for range e.tickets.All() {
			c.t.Errorf("rank %d keeps a ticket", rank)
		}
		assert.Zero(c.t, [...]int{e.pending, e.wildcards, e.holds, e.awaited, e.waking}, "rank %d", rank)
		bound := map[*peer]int{}
		for _, context := range e.contexts {
			assert.NotNil(c.t, context.fault, "rank %d keeps a context that was not revoked", rank)
			for p, ch := range context.channels {
				if ch.bound {
					bound[p]++
				}
			}
		}
		for id, p := range e.peers {
			pair := fmt.Sprintf("rank %d with %d", rank, id)
			assert.NoError(c.t, p.gone, pair)
			assert.Zero(c.t, [...]int{p.pending, p.claims, p.impatient, p.offersOut, len(p.offersIn), len(p.notes)}, pair)
			assert.Equal(c.t, p.stored, p.refunds, "%s: stored bytes", pair)
			assert.Equal(c.t, eagerWindow, p.credit+c.engines[id].peer(PeerID(rank)).stored, "%s: credit", pair)
			assert.Equal(c.t, int(p.nextID), len(p.spareIDs)+bound[p], "%s: channel numbers", pair)
		}
	}
}

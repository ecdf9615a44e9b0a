package session

import (
	"context"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/stack"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/sim"
	"github.com/ibex-rdma/ibex/rndv"
)

// simJob is a job that has formed, on one host.
type simJob struct{ rank, size int }

func (j simJob) Rank() int                  { return j.rank }
func (j simJob) Size() int                  { return j.size }
func (simJob) Formed(context.Context) error { return nil }
func (j simJob) Hosts() []int               { return make([]int, j.size) }

// InitSimulated is Init for one of size ranks of a simulated world.
func InitSimulated(w *sim.World, rank, size int, options Options) (*Session, error) {
	return open(config.Options(options), func(o config.Options, cfg rndv.Config) (job, stack.Stack, error) {
		node := w.Node(rank)
		cfg.Self, cfg.Sleeper, cfg.NoSpin = rndv.PeerID(rank), node.Sleeper(), true
		cfg.Linger, cfg.Grace = o.Linger, o.Grace
		engine := rndv.New(cfg)
		stack.Start(engine, cfg.Self, []link.Link{node}, func() rndv.Network { return sim.Open(node, engine.Attach) })
		return simJob{rank, size}, stack.Stack{Engine: engine}, nil
	})
}

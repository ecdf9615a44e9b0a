package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ibex-rdma/ibex/internal/launch"
	"github.com/ibex-rdma/ibex/session"
)

// Job says how the ranks of a benchmark run. Sessions take their settings from
// the environment.
type Job struct {
	// Alloc takes the buffers from Session.Alloc, in place of plain Go slices.
	Alloc bool
	// NoPin leaves the ranks that Run starts free to move between cores.
	NoPin bool
	// CPUProfile, if set, makes each rank write a profile to CPUProfile.RANK.pprof.
	CPUProfile string
}

// Run runs this process's part of a suite. If no launcher made the process one
// of several ranks, Run starts two copies of it, with the same arguments, and
// waits for them.
func (j Job) Run(ctx context.Context, suite Suite, report Report) error {
	if j.CPUProfile != "" {
		if _, err := os.Stat(filepath.Dir(j.CPUProfile) + "/"); err != nil {
			return fmt.Errorf("no folder for the CPU profiles: %w", err)
		}
	}
	// Only a session knows every launcher. Opening one also reports a bad
	// setting or a missing device once, and not from each rank.
	s, err := session.Init(ctx, session.Options{})
	if err != nil {
		return err
	}
	defer s.Free()
	world, err := s.World(ctx)
	if err != nil {
		return err
	}
	switch ranks := world.Size(); {
	case ranks == 1:
		if err := s.Finalize(ctx); err != nil {
			return err
		}
		return j.startRanks(ctx)
	case ranks%2 != 0:
		return errors.Join(fmt.Errorf("the job has %d ranks, but ranks work in pairs: start an even number", ranks), s.Finalize(ctx))
	}
	if err := j.runRank(ctx, s, world, suite, report); err != nil {
		s.Abort(err)
		return fmt.Errorf("rank %d: %w", world.Rank(), err)
	}
	return s.Finalize(ctx)
}

func (j Job) startRanks(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return launch.Run(ctx, launch.Spec{
		Ranks: 2, Command: append([]string{self}, os.Args[1:]...), Pin: !j.NoPin, ForwardSignals: true,
	})
}

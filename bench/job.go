package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/ibex-rdma/ibex/bench/result"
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
	// Outputs says where rank 0 saves the run.
	Outputs result.Outputs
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
	if world.Rank() == 0 {
		if err := j.Outputs.Check(); err != nil {
			s.Abort(err)
			return err
		}
	}
	switch ranks := world.Size(); {
	case ranks == 1:
		if err := s.Finalize(ctx); err != nil {
			return err
		}
		return j.startRanks(ctx)
	case ranks%2 != 0 && slices.ContainsFunc(suite.specs(), Spec.needsPairs):
		return errors.Join(fmt.Errorf("the job has %d ranks, but ranks work in pairs: start an even number", ranks), s.Finalize(ctx))
	}
	switch {
	case world.Rank() != 0:
		err = j.runRank(ctx, s, world, suite, Lines(io.Discard, io.Discard))
	case j.Outputs.Any():
		err = j.runAndSave(ctx, s, world, suite, report)
	default:
		err = j.runRank(ctx, s, world, suite, report)
	}
	if err != nil {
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
	table := os.Stdout
	if j.Outputs.TakesStdout() {
		table = os.Stderr
	}
	return launch.Run(ctx, launch.Spec{
		Env:   []string{progressVariable + "=" + strconv.FormatBool(showsProgress(table))},
		Ranks: 2, Command: append([]string{self}, os.Args[1:]...), Pin: !j.NoPin, ForwardSignals: true,
	})
}

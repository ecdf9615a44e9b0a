// Package fabric tests a cluster's RDMA network, and names the ports to look at.
//
// Every rank is a worker that opens a session for each of its ports. Rank 0 also
// directs them, over tcp and with no collective, so that neither a bad port nor
// a dead node keeps the others from being measured.
package fabric

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/ibex-rdma/ibex/bench"
	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/session"
)

// MaxSize bounds the buffers of an incast's receiver.
const MaxSize = 4 << 20

// Test says how a fabric is tested. Only rank 0's values count.
type Test struct {
	// Size is the bytes in a message.
	Size int
	// Span is how long each flow is measured.
	Span time.Duration
	// Patience is how much longer than that a flow may take before it has failed.
	Patience time.Duration
	// MinGbits fails the run if any pair is slower.
	MinGbits float64
	Outputs  result.Outputs
}

// Run runs this rank's part of the test. On rank 0 it prints to out, and fails
// if a port was lost, a flow failed or a pair was too slow.
//
// It takes IBEX_LINK and IBEX_DEVICE out of the environment, where they would
// override each session's own choice. The latter selects the ports.
func (t Test) Run(ctx context.Context, out io.Writer) error {
	settings, err := config.Resolve(config.Options{})
	if err != nil {
		return err
	}
	if err := errors.Join(os.Unsetenv("IBEX_LINK"), os.Unsetenv("IBEX_DEVICE")); err != nil {
		return err
	}
	s, err := session.Init(ctx, session.Options{Name: "ib_bench fabric", Link: "tcp"})
	if err != nil {
		return err
	}
	defer finalize(s)
	control, err := s.World(ctx)
	if err != nil {
		return err
	}
	if control.Size() < 2 {
		return errors.New("fabric needs a rank on each of at least two hosts: start it with a launcher, as in srun --ntasks-per-node 1 ib_bench fabric")
	}
	w := &worker{control: control, only: settings.Device}
	if control.Rank() != 0 {
		return w.serve(ctx)
	}
	if err := t.Outputs.Check(); err != nil {
		s.Abort(err)
		return err
	}
	served := make(chan error)
	go func() { served <- w.serve(ctx) }()
	d := newDirector(t, control, bench.NewConsole(out))
	err = d.direct(ctx)
	d.dismiss(ctx)
	if workErr := <-served; err == nil && workErr != nil {
		return fmt.Errorf("rank 0: %w", workErr)
	}
	return err
}

// partingTime is all that a peer gets once the results are in.
const partingTime = 3 * time.Second

// finalize drops the error, which could only repeat that a peer was lost.
func finalize(s *session.Session) {
	ctx, cancel := context.WithTimeout(context.Background(), partingTime)
	defer cancel()
	_ = s.Finalize(ctx)
}

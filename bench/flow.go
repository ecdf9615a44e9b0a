package bench

import (
	"context"
	"time"

	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/session"
)

// Flow runs the bw workload from rank 0 of a communicator of two to rank 1,
// which measures it for about span after a round of warm-up. The sender's record
// is empty. Its buffers are its own, since a flow that fails may leave them in use.
func Flow(ctx context.Context, comm *session.Comm, size int, span time.Duration) (result.Record, error) {
	const verdictTag = ackTag + 1
	p := &pair{comm: comm, peer: comm.Rank() ^ 1, leads: comm.Rank() == 0, pool: touch(make([]byte, oneWindow(size)))}
	run := p.stream(size)
	var t timing
	var start time.Time
	for more := []byte{1}; more[0] != 0; {
		err := run(ctx, 1)
		if err != nil {
			return result.Record{}, err
		}
		if p.leads {
			_, err = comm.Recv(ctx, more, p.peer, verdictTag)
		} else {
			if start.IsZero() {
				start = time.Now()
			} else if t.took, t.rounds = time.Since(start), t.rounds+1; t.took >= span {
				more[0] = 0
			}
			err = comm.Send(ctx, more, p.peer, verdictTag)
		}
		if err != nil {
			return result.Record{}, err
		}
	}
	if p.leads {
		return result.Record{}, nil
	}
	return Spec{findWorkload("bw"), size}.result(t).Record, nil
}

package soak

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/test/internal/payload"
)

const (
	batch = 8 // messages each way in an exchange
	// patience turns a hang into a failure.
	patience = 2 * time.Minute
)

// tally counts what one host has seen.
var tally struct{ messages, bytes, sessions, aborts, kills, deaths atomic.Int64 }

// conversation is checked traffic between the two ranks of a communicator. Both
// ends draw the same sizes and contents from its seed.
type conversation struct {
	*session.Comm
	random *rand.Rand
}

func converse(comm *session.Comm, seed uint64) conversation {
	return conversation{comm, rand.New(rand.NewPCG(seed, 0))}
}

type message struct {
	size int
	seed uint64
}

// draw spreads sizes over the powers of two up to 512 KiB, so most are eager
// and most bytes go by rendezvous.
func (c conversation) draw() message {
	return message{c.random.IntN(1 << c.random.IntN(20)), c.random.Uint64()}
}

// corruptionError is never excused by a peer's death.
type corruptionError struct{ error }

// exchange passes a batch each way under one tag, so it checks their order too.
// Even if it fails, it checks each receive that succeeded.
func (c conversation) exchange(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var (
		peer     = 1 - c.Rank()
		requests [2 * batch]session.Request
		statuses [2 * batch]session.Status
		expected [batch]message
		in       [batch][]byte
		failure  error
	)
	for i := range batch {
		from := [2]message{c.draw(), c.draw()}
		out := from[c.Rank()]
		expected[i], in[i] = from[peer], make([]byte, from[peer].size)
		var recvErr, sendErr error
		requests[i], recvErr = c.Irecv(in[i], peer, 0)
		requests[batch+i], sendErr = c.Isend(payload.New(out.size, out.seed), peer, 0)
		failure = errors.Join(failure, recvErr, sendErr)
	}
	if err := session.WaitAll(ctx, requests[:], statuses[:]); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		failure = err
	}
	for i, want := range expected {
		if status := statuses[i]; status.Err == nil && status.Source == peer {
			if err := payload.Check(in[i][:status.Bytes], want.size, want.seed); err != nil {
				return corruptionError{err}
			}
			tally.messages.Add(1)
			tally.bytes.Add(int64(want.size))
		}
	}
	return failure
}

// timeIsUp gives both ranks the same answer, though their clocks differ.
func timeIsUp(ctx context.Context, comm *session.Comm, end time.Time) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var least [1]time.Duration
	err := comm.Allreduce(ctx, []time.Duration{time.Until(end)}, least[:], session.Min)
	return least[0] <= 0, err
}

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/test/internal/payload"
)

const (
	// perSession is how many messages a session carries, unless it is cut first.
	perSession = 12
	// scribble seeds what a caller writes over a buffer that it has got back.
	scribble = 1 << 40
)

// hurry sets deadlines, and counts how the calls under them end.
type hurry struct {
	// reach is the longest deadline. It follows the machine's speed, so that
	// about half of the calls succeed and the rest end anywhere in a transfer.
	reach                   time.Duration
	succeeded, expired, cut int
}

// call runs f under a deadline.
func (h *hurry) call(f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), rand.N(h.reach))
	defer cancel()
	return f(ctx)
}

// note counts a call's result, and reports whether it ended the connection.
func (h *hurry) note(t *testing.T, err error) (cut bool) {
	switch {
	case err == nil:
		h.succeeded++
		h.reach -= h.reach / 3
		return false
	case errors.As(err, new(*session.PeerError)):
		require.ErrorContains(t, err, "IBEX_GRACE", "nothing else may cost the connection")
		h.cut++
		cut = true
	default:
		require.ErrorIs(t, err, context.DeadlineExceeded)
		h.expired++
	}
	h.reach += h.reach / 2
	return cut
}

// underDeadlines runs one session after another with a peer that is stopped and
// resumed at random, for longer and shorter than the grace time. It goes on
// until calls have ended in every way.
func underDeadlines(t *testing.T, role string, run func(*testing.T, rank, child, *hurry)) {
	eachLink(t, func(t *testing.T, link string) {
		j, ctx := newJob(t, link, 2), patient(t)
		j.Grace = slowed(2 * time.Millisecond)
		peer := j.spawn(t, role)
		defer peer.harass(2 * j.Grace)()

		least := 20
		if rxetest.InVM() || raceDetector {
			least = 4
		}
		h := hurry{reach: j.Grace}
		for min(h.succeeded, h.expired) < least || h.cut == 0 && !rxetest.InVM() {
			require.NoError(t, ctx.Err(), "some outcome is too rare: %+v", h)
			r := j.open(t)[0]
			must(r.Route(ctx, 1))(t)
			run(t, r, peer, &h)
		}
		t.Logf("%+v", h)
	})
}

// harass stops and resumes the child until the returned function is called.
func (c child) harass(longest time.Duration) (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() {
		for ctx.Err() == nil {
			for _, s := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
				time.Sleep(rand.N(longest))
				_ = c.Process.Signal(s) // the test notices a child that has ended
			}
		}
	})
	return func() {
		cancel()
		done.Wait()
	}
}

// buffer gives either kind of memory, since the links treat them differently.
func (r rank) buffer() ([]byte, error) {
	if rand.N(2) == 0 {
		return r.session.Alloc(large)
	}
	return make([]byte, large), nil
}

func TestSendReturnsItsBufferAtTheDeadline(t *testing.T) {
	underDeadlines(t, "receive, sessions", func(t *testing.T, r rank, peer child, h *hurry) {
		var sent, withdrawn, received []int
		cut := false
		for tag := 0; tag < perSession && !cut; tag++ {
			buf := payload.Fill(must(r.buffer())(t), uint64(tag))
			err := h.call(func(ctx context.Context) error { return r.Send(ctx, buf, 1, tag) })
			payload.Fill(buf, scribble)
			if cut = h.note(t, err); err == nil {
				sent = append(sent, tag)
			} else if !cut {
				withdrawn = append(withdrawn, tag)
			}
		}
		err := r.session.Finalize(patient(t))
		require.NoError(t, json.Unmarshal([]byte(peer.line(t)), &received))
		for _, tag := range withdrawn {
			require.NotContains(t, received, tag)
		}
		if err == nil && !cut {
			require.Equal(t, sent, received)
		}
	})
}

// receiveAndReport prints the tags that a session brought, and fails on a wrong byte.
func receiveAndReport(ctx context.Context, r rank) error {
	defer r.session.Free()
	var tags []int
	for {
		buf, err := r.buffer()
		if err != nil {
			return err
		}
		status, err := r.Recv(ctx, buf, 0, session.AnyTag)
		if errors.As(err, new(*session.PeerError)) {
			return json.NewEncoder(os.Stdout).Encode(tags)
		}
		if err := errors.Join(err, payload.Check(buf[:status.Bytes], large, uint64(status.Tag))); err != nil {
			return err
		}
		tags = append(tags, status.Tag)
	}
}

func TestRecvReturnsItsBufferAtTheDeadline(t *testing.T) {
	underDeadlines(t, "send, sessions", func(t *testing.T, r rank, peer child, h *hurry) {
		var returned [][]byte
		for next, cut := uint64(0), false; next < perSession && !cut; {
			buf := must(r.buffer())(t)
			err := h.call(func(ctx context.Context) error { return errorOf(r.Recv(ctx, buf, 1, 0)) })
			if cut = h.note(t, err); err == nil {
				require.NoError(t, payload.Check(buf, large, next), "a receive that expired consumes no message")
				next++
			}
			returned = append(returned, payload.Fill(buf, scribble))
		}
		peer.line(t) // it has written whatever it was going to
		for _, buf := range returned {
			require.NoError(t, payload.Check(buf, large, scribble))
		}
		require.NoError(t, r.session.Finalize(patient(t)))
	})
}

// sendSome prints a line once its sends have ended.
func sendSome(ctx context.Context, r rank) error {
	defer r.session.Free()
	for n := range uint64(perSession) {
		buf, err := r.buffer()
		if err == nil {
			err = r.Send(ctx, payload.Fill(buf, n), 0, 0)
		}
		if errors.As(err, new(*session.PeerError)) {
			break
		} else if err != nil {
			return err
		}
	}
	return errorOf(os.Stdout.WriteString("\n"))
}

package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ibex-rdma/ibex/session"
	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
	"github.com/ibex-rdma/ibex/verbs"
)

// address is where a host takes calls.
func address(host int) string { return fmt.Sprintf("192.0.2.%d:7600", host+1) }

// host is one VM's process. It and its service session last the whole soak, so
// whatever they fail to release adds up.
type host struct {
	number      int
	device, key string
	service     *session.Session
	steady      *session.Comm // keeps the service's queues and registration cache open
	callers     *session.Listener
	rounds      uint64 // of churn; the same on both hosts
}

func TestSoak(t *testing.T) {
	setting := os.Getenv("IBEX_TEST_SOAK")
	if setting == "" {
		t.Skip("make soak runs this")
	}
	length, err := time.ParseDuration(setting)
	require.NoError(t, err, "give SOAK as 90s, 10m or 2h")

	vmtest.Run(t, softroce.Options{Hosts: 2, Loss: []float64{0.01}}, func(number int) {
		bare, err := verbs.ReadResources(rxetest.Device(t)) // before the other host can connect
		require.NoError(t, err)
		h := newHost(t, number)
		idle := h.connect(t)
		isIdle := func(r verbs.Resources) bool { return r == idle }

		h.load(t, length/10) // what is allocated once is then behind us
		before := h.rest(t, isIdle)
		t.Logf("host %d, warmed up:  %+v", number, before)
		h.load(t, length-length/10)
		after := h.rest(t, isIdle)
		t.Logf("host %d, at the end: %+v", number, after)
		assertFlat(t, before, after)
		h.report(t)

		require.NoError(t, h.service.Finalize(patient(t)))
		last := h.measure(t)
		assert.Equal(t, bare, last.Kernel)
		assert.Zero(t, last.PinnedKiB)
	})
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func newHost(t *testing.T, number int) *host {
	h := &host{number: number, device: rxetest.Device(t), key: os.Getenv("IBEX_JOB_KEY")}
	var err error
	h.service, err = session.Init(t.Context(), session.Options{Name: "service", Link: "rc"})
	require.NoError(t, err)
	h.callers, err = h.service.Listen(t.Context(), address(number), h.key)
	require.NoError(t, err)
	return h
}

// connect makes the steady connection, and returns what the kernel then holds.
// Receive queues keep the size of their busiest moment, so it first has as many
// connections at once as the soak ever will.
func (h *host) connect(t *testing.T) verbs.Resources {
	const most = 8
	ctx := patient(t)
	world, err := h.service.World(ctx)
	require.NoError(t, err)
	require.NoError(t, world.Barrier(ctx)) // both are listening
	h.steady = world
	alone := h.rest(t, func(verbs.Resources) bool { return true }).Kernel

	var extra [most]*session.Comm
	for i := range extra {
		if h.number == 0 {
			extra[i], err = h.callers.Accept(ctx, nil)
		} else {
			extra[i], err = h.service.Dial(ctx, address(0), h.key, nil)
		}
		require.NoError(t, err)
	}
	for _, comm := range extra {
		require.NoError(t, comm.Disconnect(ctx))
	}
	return h.rest(t, func(r verbs.Resources) bool { return r.QPs == alone.QPs }).Kernel
}

// load runs three kinds of work at once: one connection that has to survive,
// sessions that come and go, and callers that are killed.
func (h *host) load(t *testing.T, length time.Duration) {
	end := time.Now().Add(length)
	all, ctx := errgroup.WithContext(t.Context())
	serving, stopServing := context.WithCancel(ctx)
	all.Go(func() error { return h.serveCallers(serving) })
	all.Go(func() error {
		defer stopServing()
		work, working := errgroup.WithContext(ctx)
		work.Go(func() error { return stream(working, h.steady, end) })
		work.Go(func() error { return h.churn(working, end) })
		work.Go(func() error { return h.killCallers(working, end) })
		if err := work.Wait(); err != nil {
			return err
		}
		_, err := timeIsUp(ctx, h.steady, end) // the other host's last caller is dead too
		return err
	})
	require.NoError(t, all.Wait())
}

func stream(ctx context.Context, comm *session.Comm, end time.Time) error {
	for c := converse(comm, 0); ; {
		over, err := timeIsUp(ctx, comm, end)
		if err == nil {
			err = c.exchange(ctx)
		}
		if err != nil {
			return fmt.Errorf("on the steady connection: %w", err)
		} else if over {
			return nil
		}
	}
}

func (h *host) churn(ctx context.Context, end time.Time) error {
	for {
		h.rounds++
		over, err := h.round(ctx, end)
		if err != nil {
			return fmt.Errorf("in session %d: %w", h.rounds, err)
		}
		if tally.sessions.Add(1); over {
			return nil
		}
	}
}

// round opens a session, uses it, and ends it in one of the ways there are.
func (h *host) round(ctx context.Context, end time.Time) (over bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s, err := session.Init(ctx, session.Options{Name: "churn", Link: "rc"})
	if err != nil {
		return false, err
	}
	world, err := s.World(ctx)
	if err != nil {
		return false, err
	}
	if over, err = timeIsUp(ctx, world, end); err != nil {
		return false, err
	}
	c := converse(world, h.rounds)
	if err := c.exchange(ctx); err != nil {
		return false, err
	}
	switch {
	case h.rounds%5 == 0:
		return over, abortMidway(ctx, s, c, c.random.IntN(2))
	case h.rounds>>h.number&1 == 0:
		return over, s.Finalize(ctx)
	}
	s.Free()
	<-s.Done()
	return over, s.Err()
}

// abortMidway has one rank abort while the other has transfers under way.
func abortMidway(ctx context.Context, s *session.Session, c conversation, culprit int) error {
	err := c.exchange(ctx)
	if err == nil && c.Rank() == culprit {
		s.Abort(errors.New("as planned"))
	}
	for err == nil {
		err = c.exchange(ctx)
	}
	if c.Rank() == culprit && errors.Is(err, session.ErrClosed) {
		err = s.Err()
	}
	if abort, ok := errors.AsType[*session.AbortError](err); !ok || abort.Rank != culprit {
		return err
	}
	tally.aborts.Add(1)
	s.Free()
	<-s.Done()
	return nil
}

// report also makes sure that each kind of fault did occur.
func (h *host) report(t *testing.T) {
	counters, err := verbs.ReadCounters(h.device, 1)
	require.NoError(t, err)
	for _, row := range []struct {
		what  string
		count int64
	}{
		{"messages checked", tally.messages.Load()},
		{"bytes checked", tally.bytes.Load()},
		{"sessions", tally.sessions.Load()},
		{"sessions aborted", tally.aborts.Load()},
		{"callers killed", tally.kills.Load()},
		{"callers seen to die", tally.deaths.Load()},
		{"gaps in the packet sequence", int64(counters["out_of_seq_request"])},
	} {
		t.Logf("host %d: %12d %s", h.number, row.count, row.what)
		assert.Positive(t, row.count, row.what)
	}
	assert.Zero(t, counters["rcvd_rnr_err"], "sends that found no receive posted")
}

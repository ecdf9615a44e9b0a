package mesh

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/link"
)

var causes = map[string]error{"closed": link.ErrPeerClosed, "aborted": &link.AbortError{Rank: 7, Text: "out of cheese"}}

func requireCause(t *testing.T, err, cause error) {
	t.Helper()
	want, aborted := errors.AsType[*link.AbortError](cause)
	got, _ := errors.AsType[*link.AbortError](err)
	require.Equal(t, want, got, "%v", err)
	require.Equal(t, !aborted, errors.Is(err, link.ErrPeerClosed), "%v", err)
}

func TestEitherEndOrBothMayDial(t *testing.T) {
	overBothSockets(t, func(t *testing.T, _ *cluster, low, high *Job) {
		for round := range 60 {
			a, b := open(t, low, ""), open(t, high, "")
			var dials sync.WaitGroup
			if round%4 != 0 {
				dials.Go(func() { a.Connect(1); a.Connect(1) })
			}
			if round%4 != 1 {
				dials.Go(func() { b.Connect(0) })
			}
			dials.Wait()
			atLow, atHigh := a.next(), b.next()
			requirePaired(t, atLow, atHigh)
			require.Equal(t, []int{1, 0}, []int{atLow.rank, atHigh.rank})
			a.Connect(1)
			b.Connect(0)
			a.finish()
			b.finish()
		}
	})
}

func TestAllToAllBeforeTheJobHasFormed(t *testing.T) {
	const size = 6
	c := newCluster(t, size)
	var engines [size]*engine
	for rank := size - 1; rank >= 0; rank-- {
		engines[rank] = open(t, c.join(rank), "")
		for peer := range size {
			if peer != rank {
				engines[rank].Connect(peer)
			}
		}
	}
	var got [size][size]delivery
	for rank, e := range engines {
		for range size - 1 {
			d := e.next()
			got[rank][d.rank] = d
		}
	}
	for rank, e := range engines {
		for peer := range rank {
			requirePaired(t, got[rank][peer], got[peer][rank])
		}
		e.finish()
	}
}

func TestSessionsPairByNameAndOrdinal(t *testing.T) {
	overBothSockets(t, func(t *testing.T, _ *cluster, low, high *Job) {
		x0, x1, y0 := open(t, low, "x"), open(t, low, "x"), open(t, low, "y")
		for _, e := range []*engine{x0, x1, y0} {
			e.Connect(1)
		}
		for _, step := range []struct {
			name string
			peer *engine
		}{{"y", y0}, {"x", x0}, {"x", x1}} {
			require.Empty(t, step.peer.deliveries, "the peer has not opened it yet")
			requirePaired(t, open(t, high, step.name).next(), step.peer.next())
		}
	})
}

func TestDialToAClosedSessionGetsItsCause(t *testing.T) {
	overBothSockets(t, func(t *testing.T, _ *cluster, low, high *Job) {
		for _, cause := range causes {
			open(t, high, "").Close(cause)
			a := open(t, low, "")
			a.Connect(1)
			requireCause(t, a.next().err, cause)
		}
	})
}

func TestCloseInMidHandshake(t *testing.T) {
	overBothSockets(t, func(t *testing.T, _ *cluster, low, high *Job) {
		for _, cause := range causes {
			for closer := range 2 {
				entered := make(chan struct{}, 2)
				ends := []*engine{open(t, low, "", stalling(entered)), open(t, high, "", stalling(entered))}
				ends[0].Connect(1)
				receive(t, entered)
				receive(t, entered)
				ends[closer].Close(cause)
				requireCause(t, ends[1-closer].next().err, cause)
				require.Empty(t, ends[closer].deliveries)
			}
		}
	})
}

// Wherever the Close falls, the other end learns its cause: from deliver, or
// from Control.Recv if it thought that the handshake had finished.
func TestCloseAtAnyMoment(t *testing.T) {
	overBothSockets(t, func(t *testing.T, _ *cluster, low, high *Job) {
		cause := causes["aborted"]
		for round := range 120 {
			closing, jobs := working("shm"), []*Job{low, high}
			closer, other := open(t, jobs[round%2], "", closing), open(t, jobs[1-round%2], "")
			other.Connect(round % 2)
			if round%4 < 2 {
				closer.Connect(1 - round%2)
			}
			for start := time.Now(); time.Since(start) < time.Duration(round)*8*time.Microsecond; {
				runtime.Gosched()
			}
			closer.Close(cause)
			d := other.next()
			if len(closer.deliveries) > 0 {
				requirePaired(t, closer.next(), d)
				continue
			}
			require.Zero(t, closing.live.Load(), "a connection was neither delivered nor cut")
			if d.err == nil {
				_, d.err = d.Control.Recv()
			}
			requireCause(t, d.err, cause)
		}
	})
}

func TestPeerThatHasExited(t *testing.T) {
	overBothSockets(t, func(t *testing.T, _ *cluster, low, high *Job) {
		waiting, late := open(t, low, "a"), open(t, low, "b")
		waiting.Connect(1)
		// Once a later call has gone through, the first has most likely arrived too.
		barrier := open(t, low, "c")
		barrier.Connect(1)
		requirePaired(t, open(t, high, "c").next(), barrier.next())

		require.NoError(t, high.Leave())
		require.ErrorIs(t, waiting.next().err, link.ErrPeerClosed)
		late.Connect(1)
		require.ErrorIs(t, late.next().err, link.ErrPeerClosed)
	})
}

func TestPeerDyingInMidHandshake(t *testing.T) {
	overBothSockets(t, func(t *testing.T, _ *cluster, low, high *Job) {
		entered := make(chan struct{}, 1)
		b := open(t, high, "", stalling(entered))
		ch, err := low.callSession(t.Context(), 1, b.id)
		require.NoError(t, err)
		require.NoError(t, ch.SendValue(channel.Offer, []string{"shm"}))
		require.NoError(t, ch.Send(channel.Message{Kind: channel.Swap}))
		receive(t, entered)
		ch.Close()
		err = b.next().err
		require.ErrorContains(t, err, "process has gone")
		require.NotErrorIs(t, err, link.ErrPeerClosed)
	})
}

func TestAnotherIncarnationIsNotThePeer(t *testing.T) {
	c := newCluster(t, 2)
	c.apart = true // a TCP port, unlike a Unix socket's name, can be taken over
	ranks := c.form()
	b := open(t, ranks[1], "")

	ranks[0].self.Process[0]++
	_, err := ranks[0].callSession(t.Context(), 1, b.id)
	require.ErrorContains(t, err, "knows another process as rank 0")

	ranks[0].self.Process[0]--
	ranks[0].cards[1].Process[0]++
	_, err = ranks[0].callSession(t.Context(), 1, b.id)
	require.ErrorIs(t, err, link.ErrPeerClosed)
	b.finish()
}

func TestBadRankIsDeliveredAsAnError(t *testing.T) {
	e := open(t, newCluster(t, 2).form()[0], "")
	for _, rank := range []int{-1, 0, 2} {
		e.Connect(rank)
		require.ErrorContains(t, e.next().err, "not a peer")
	}
}

func TestOnlyAbortedSessionsAreRemembered(t *testing.T) {
	j := newCluster(t, 1).form()[0]
	for range 100 {
		open(t, j, "").Close(link.ErrPeerClosed)
	}
	open(t, j, "").Close(causes["aborted"])
	assert.Empty(t, j.sessions.open)
	assert.Len(t, j.sessions.opened, 1)
	assert.Len(t, j.sessions.aborted, 1)
}

func TestLinkChoice(t *testing.T) {
	type links = []*fakeLink
	ranks := newCluster(t, 2).form()
	for name, tc := range map[string]struct {
		low, high           links
		link, atLow, atHigh string // the link, and each end's reason or error
	}{
		"the best works": {
			low: links{working("shm"), working("rc")}, high: links{working("shm"), working("rc")},
			link: "shm", atLow: "first choice", atHigh: "first choice",
		},
		"the lower rank's order counts": {
			low: links{working("rc"), working("shm")}, high: links{working("shm"), working("rc")},
			link: "rc", atLow: "first choice", atHigh: "first choice",
		},
		"one end fails": {
			low: links{working("shm"), working("rc")}, high: links{failing("shm", "no memfd"), working("rc")},
			link: "rc", atLow: "best that works (shm: at the peer: no memfd)", atHigh: "best that works (shm: no memfd)",
		},
		"one end lacks it": {
			low: links{working("rc")}, high: links{working("shm"), working("rc")},
			link:   "rc",
			atLow:  "best that works (shm: not enabled here (IBEX_LINK))",
			atHigh: "best that works (shm: not enabled at the peer (IBEX_LINK))",
		},
		"none works": {
			low: links{failing("shm", "far away"), working("rc")}, high: links{working("shm"), failing("rc", "no device")},
			atLow:  "no link reaches the peer (shm: far away; rc: at the peer: no device)",
			atHigh: "no link reaches the peer (shm: at the peer: far away; rc: no device)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := open(t, ranks[0], name, tc.low...), open(t, ranks[1], name, tc.high...)
			b.Connect(0)
			atLow, atHigh := a.next(), b.next()
			if tc.link == "" {
				require.EqualError(t, atLow.err, tc.atLow)
				require.EqualError(t, atHigh.err, tc.atHigh)
			} else {
				requirePaired(t, atLow, atHigh)
				require.Equal(t, []string{tc.link, tc.atLow, tc.atHigh}, []string{atLow.Link, atLow.Reason, atHigh.Reason})
			}
			for _, l := range append(tc.low, tc.high...) {
				require.Equal(t, l.name == tc.link, l.live.Load() == 1, "%s has %d connections", l.name, l.live.Load())
			}
		})
	}
}

func TestLinksThatFallOutOfStep(t *testing.T) {
	ranks := newCluster(t, 2).form()
	extraSwap := &fakeLink{name: "shm", connect: func(ctx context.Context, h link.Handshake) error {
		_, err := h.Swap(ctx, link.Endpoint{})
		return err
	}}
	waitsForAPacket := stalling(make(chan struct{}, 1))
	waitsForAPacket.name = "rc"
	a := open(t, ranks[0], "", extraSwap, waitsForAPacket, working("tcp"))
	b := open(t, ranks[1], "", working("shm"), failing("rc", "no route"), working("tcp"))
	a.Connect(1)
	d := a.next()
	requirePaired(t, d, b.next())
	require.Equal(t, "tcp", d.Link)
	require.Contains(t, d.Reason, "rc: at the peer: no route")
}

func TestFallingBackToTCPWarnsOnce(t *testing.T) {
	c := newCluster(t, 2)
	ranks := c.form()
	connect := func(links ...*fakeLink) {
		a, b := open(t, ranks[0], "", links...), open(t, ranks[1], "", working("rc"), working("tcp"))
		a.Connect(1)
		requirePaired(t, a.next(), b.next())
	}
	connect(working("rc"), working("tcp"))
	require.Empty(t, c.log.String())
	connect(working("tcp"))
	require.NotContains(t, c.log.String(), "rank=0", "it chose tcp")
	for range 3 {
		connect(failing("rc", "no device"), working("tcp"))
	}
	require.Equal(t, 2, strings.Count(c.log.String(), "falling back to tcp"), "once for each rank")
	require.Contains(t, c.log.String(), "rc: no device")
}

func TestHandshakeGivesFilesAndSockets(t *testing.T) {
	overBothSockets(t, func(t *testing.T, c *cluster, low, high *Job) {
		leaders := make(chan bool, 2)
		// echo checks that what the peer writes to its w comes out of our r.
		echo := func(r, w *os.File) {
			assert.NoError(t, unix.SetNonblock(int(r.Fd()), false))
			_, err := w.WriteString("ping")
			assert.NoError(t, err)
			got := make([]byte, 4)
			_, err = io.ReadFull(r, got)
			assert.NoError(t, err)
			assert.Equal(t, "ping", string(got))
		}
		connect := func(ctx context.Context, h link.Handshake) error {
			leaders <- h.Leader()
			local, remote := h.Addrs()
			assert.True(t, local.IsLoopback() && remote.IsLoopback())

			socket, err := h.Socket(ctx)
			if err != nil {
				return err
			}
			defer socket.Close()
			assert.ErrorIs(t, socket.SetDeadline(time.Now()), os.ErrNoDeadline, "it is outside the netpoller")
			echo(socket, socket)

			r, w, err := os.Pipe()
			if err != nil {
				return err
			}
			defer r.Close()
			defer w.Close()
			theirs, err := h.Swap(ctx, link.Endpoint{Files: []*os.File{w}})
			assert.Equal(t, !c.apart, h.PassesFiles())
			if c.apart {
				assert.ErrorContains(t, err, "cannot pass")
				return nil
			}
			if err != nil {
				return err
			}
			defer theirs.Files[0].Close()
			echo(r, theirs.Files[0])
			return nil
		}
		a := open(t, low, "", &fakeLink{name: "tcp", connect: connect})
		b := open(t, high, "", &fakeLink{name: "tcp", connect: connect})
		b.Connect(0)
		requirePaired(t, a.next(), b.next())
		require.ElementsMatch(t, []bool{true, false}, []bool{<-leaders, <-leaders})
	})
}

func TestControl(t *testing.T) {
	overBothSockets(t, func(t *testing.T, _ *cluster, low, high *Job) {
		a, b := open(t, low, ""), open(t, high, "")
		a.Connect(1)
		ours, theirs := a.next().Control, b.next().Control
		a.finish() // a delivered connection outlives its port

		require.Error(t, ours.Send(make([]byte, link.MaxControl+1)))
		require.NoError(t, ours.Send(make([]byte, link.MaxControl)))
		blocked := make(chan error)
		go func() { _, err := ours.Recv(); blocked <- err }()
		require.NoError(t, ours.Close())
		require.Error(t, receive(t, blocked))

		msg, err := theirs.Recv()
		require.NoError(t, err)
		require.Len(t, msg, link.MaxControl)
		_, err = theirs.Recv()
		require.ErrorIs(t, err, io.EOF)
	})
}

func BenchmarkConnect(b *testing.B) {
	for name, apart := range map[string]bool{"unix": false, "tcp": true} {
		b.Run(name, func(b *testing.B) {
			c := newCluster(b, 2)
			c.apart = apart
			ranks := c.form()
			for b.Loop() {
				ends := []*engine{open(b, ranks[0], ""), open(b, ranks[1], "")}
				ends[0].Connect(1)
				for _, d := range []delivery{<-ends[0].deliveries, <-ends[1].deliveries} {
					require.NoError(b, d.err)
					d.Control.Close()
				}
				ends[0].finish()
				ends[1].finish()
			}
		})
	}
}

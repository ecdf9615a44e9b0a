package verbs_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/verbs"
)

// readable waits on a descriptor as a caller with an event loop of its own would.
func readable(fd int, wait time.Duration) bool {
	for {
		count, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(wait.Milliseconds()))
		if err != syscall.EINTR { //nolint:errorlint // A bare errno.
			return must(count, err) == 1
		}
	}
}

func requireNoEvent(t *testing.T, channel *verbs.CompChannel) {
	t.Helper()
	require.False(t, readable(channel.FD(), 0))
	_, ok, err := channel.TryEvent()
	require.NoError(t, err)
	require.False(t, ok)
}

// inBackground starts a wait, and gives it a moment to fall asleep. Tests hold
// whether or not it did.
func inBackground(wait func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- wait() }()
	time.Sleep(20 * time.Millisecond)
	return result
}

func TestArmingGivesOneEventOnTheDescriptor(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	deliver := func(flags verbs.SendFlags) {
		b.recv(verbs.RecvWR{})
		a.send(verbs.SendWR{Flags: flags})
		a.expect(0, verbs.CompletedSend) // rxe acknowledges after it has completed the receive
	}
	takeEvent := func() {
		require.True(t, readable(b.channel.FD(), patience))
		id, ok, err := b.channel.TryEvent()
		require.NoError(t, err)
		require.True(t, ok)
		require.Equal(t, b.cq.ID(), id)
	}
	deliver(0)
	requireNoEvent(t, b.channel)

	require.NoError(t, b.cq.Arm())
	deliver(0)
	deliver(0)
	takeEvent()
	requireNoEvent(t, b.channel)

	require.NoError(t, b.cq.ArmSolicited())
	deliver(0)
	requireNoEvent(t, b.channel)
	deliver(verbs.SendSolicited)
	takeEvent()
	require.Equal(t, 5, must(b.cq.Poll(make([]verbs.Completion, 8))))
}

func TestSharedChannelNamesTheCQ(t *testing.T) {
	r := newRig(t)
	channel := must(r.device.CreateCompChannel())
	config := verbs.CQConfig{Size: 4, Channel: channel}
	sends, recvs := must(r.device.CreateCQ(config)), must(r.device.CreateCQ(config))
	qp := must(r.pd.CreateQP(verbs.QPConfig{SendCQ: sends, RecvCQ: recvs, Caps: testCaps, SignalAll: true}))
	r.ready(qp, qp.Number())
	for _, cq := range []*verbs.CQ{recvs, sends} {
		require.NoError(t, cq.Arm())
		must(qp.PostRecv([]verbs.RecvWR{{}}))
		must(qp.PostSend([]verbs.SendWR{{}}))
		require.Equal(t, cq.ID(), must(channel.WaitEvent(r.ctx)))
	}
	idle := must(r.device.CreateCQ(config))
	requireError(t, second(idle.Wait(r.ctx, make([]verbs.Completion, 1))), syscall.EINVAL, "no channel to itself")
}

func TestWaitsEndWithTheirContextAndWorkAgain(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	waitCQ := func(ctx context.Context) error { return second(b.cq.Wait(ctx, make([]verbs.Completion, 1))) }
	for _, wait := range []func(context.Context) error{
		waitCQ,
		func(ctx context.Context) error { return second(b.channel.WaitEvent(ctx)) },
		func(ctx context.Context) error { return second(r.device.WaitAsyncEvent(ctx)) },
	} {
		// The second waiter's deadline must not disturb the first.
		ctx, cancel := context.WithCancel(r.ctx)
		first := inBackground(func() error { return wait(ctx) })
		brief, release := context.WithTimeout(r.ctx, time.Millisecond)
		requireError(t, wait(brief), context.DeadlineExceeded)
		release()
		require.Empty(t, first)
		cancel()
		requireError(t, <-first, context.Canceled)
	}

	// Two sleepers get a completion each, though one event may stand for both.
	results := []<-chan error{inBackground(func() error { return waitCQ(r.ctx) }), inBackground(func() error { return waitCQ(r.ctx) })}
	b.recv(verbs.RecvWR{}, verbs.RecvWR{})
	a.send(verbs.SendWR{}, verbs.SendWR{})
	for _, result := range results {
		require.NoError(t, <-result)
	}
}

func TestClosingWakesWaiters(t *testing.T) {
	r := newRig(t)
	e := r.end(verbs.QPConfig{})
	result := inBackground(func() error { return second(e.cq.Wait(r.ctx, make([]verbs.Completion, 1))) })
	require.NoError(t, e.cq.Close())
	requireError(t, <-result, verbs.ErrClosed)

	result = inBackground(func() error { return second(e.channel.WaitEvent(r.ctx)) })
	require.NoError(t, e.channel.Close())
	requireError(t, <-result, verbs.ErrClosed)

	result = inBackground(func() error { return second(r.device.WaitAsyncEvent(r.ctx)) })
	require.NoError(t, r.device.Close())
	requireError(t, <-result, verbs.ErrClosed)
}

func TestOverrunIsAnAsyncEvent(t *testing.T) {
	r := newRig(t)
	_, ok, err := r.device.TryAsyncEvent()
	require.NoError(t, err)
	require.False(t, ok)

	cq := must(r.device.CreateCQ(verbs.CQConfig{Size: 1}))
	qp := must(r.pd.CreateQP(verbs.QPConfig{SendCQ: cq, Caps: testCaps}))
	r.ready(qp, qp.Number())
	write := verbs.SendWR{Opcode: verbs.OpWrite, Flags: verbs.SendSignaled, Remote: r.buffer(1).at(0)}
	for range cq.Size() + 8 {
		must(qp.PostSend([]verbs.SendWR{write}))
	}
	require.True(t, readable(r.device.AsyncFD(), patience))
	event, ok, err := r.device.TryAsyncEvent()
	require.NoError(t, err)
	require.True(t, ok)
	require.Equal(t, verbs.AsyncEvent{Type: verbs.EventCQError, CQ: cq.ID()}, event)
	// This would block for ever if the event had not been acknowledged.
	require.NoError(t, cq.Close())
}

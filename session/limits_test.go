package session_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

func TestLargestTagAndNilBuffers(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		require.NoError(t, a.Send(ctx, nil, 1, math.MaxInt))
		assert.Equal(t, session.Status{Tag: math.MaxInt}, must(b.Recv(ctx, nil, 0, session.AnyTag))(t))

		send := must(a.Isend(pattern(large, 1), 1, 0))(t)
		require.ErrorIs(t, errorOf(b.Recv(ctx, nil, 0, 0)), session.ErrTruncated)
		must(send.Wait(ctx))(t)
	})
}

func TestJobPastTheRankLimitIsRefused(t *testing.T) {
	_, err := session.Init(testContext(t), session.Options{Size: 65_537, Root: "127.0.0.1:1", JobKey: "a key that is never used"})
	assert.ErrorContains(t, err, "65536")
}

func TestCommunicatorLimit(t *testing.T) {
	if scaled(0, 1) == 1 {
		t.Skip("the limit involves no link")
	}
	r, ctx := world(t, alone(t, session.Options{})), testContext(t)
	var last *session.Comm
	for range 65_536 - 1 {
		last = must(r.Dup(ctx))(t)
	}
	require.ErrorIs(t, errorOf(r.Dup(ctx)), session.ErrTooManyComms)
	last.Free()
	last.Free() // makes room only once
	again := rank{must(r.Dup(ctx))(t), r.session}
	require.ErrorIs(t, errorOf(r.Dup(ctx)), session.ErrTooManyComms)
	transfer(t, again, again, pattern(8, 1), make([]byte, 8))
}

func TestEveryCallOnAClosedObjectFails(t *testing.T) {
	for name, end := range map[string]func(context.Context, rank){
		"Comm.Free":  func(_ context.Context, r rank) { r.Free() },
		"Disconnect": func(ctx context.Context, r rank) { _ = r.Disconnect(ctx) },
		"Finalize":   func(ctx context.Context, r rank) { _ = r.session.Finalize(ctx) },
		"Free":       func(_ context.Context, r rank) { r.session.Free() },
		"Abort":      func(_ context.Context, r rank) { r.session.Abort(nil) },
	} {
		r, ctx, buf := world(t, alone(t, session.Options{})), testContext(t), make([]byte, 8)
		key := must(r.session.Expose(buf, session.AccessRead|session.AccessAtomic))(t).Key()
		persistent := must(r.SendInit(buf, 0, 0))(t)
		end(ctx, r)
		for call, err := range map[string]error{
			"Send":        r.Send(ctx, buf, 0, 0),
			"Irecv":       errorOf(r.Irecv(buf, 0, 0)),
			"SendRecv":    errorOf(r.SendRecv(ctx, nil, 0, 0, buf, 0, 0)),
			"RecvInit":    errorOf(r.RecvInit(buf, 0, 0)),
			"Start":       persistent.Start(),
			"Probe":       errorOf(r.Probe(ctx, 0, 0)),
			"Route":       errorOf(r.Route(ctx, 0)),
			"Barrier":     r.Barrier(ctx),
			"Ibcast":      errorOf(r.Ibcast(ctx, buf, 0)),
			"Dup":         errorOf(r.Dup(ctx)),
			"Create":      errorOf(r.Create(ctx, r.Group())),
			"Split":       errorOf(r.Split(ctx, 0, 0)),
			"SetInfo":     r.SetInfo(nil),
			"Get":         r.Get(ctx, 0, key, session.Block{Buf: buf}),
			"FetchAndAdd": errorOf(r.FetchAndAdd(ctx, 0, key, 0, 1)),
			"NewWindow":   errorOf(r.NewWindow(ctx, buf, nil)),
			"Disconnect":  r.Disconnect(ctx),
		} {
			assert.ErrorIs(t, err, session.ErrClosed, "%s after %s", call, name)
		}
	}
}

func TestHandlesOfAnotherSessionAreRefused(t *testing.T) {
	r, other, ctx := world(t, alone(t, session.Options{})), world(t, alone(t, session.Options{})), testContext(t)
	for call, err := range map[string]error{
		"NewComm":  errorOf(r.session.NewComm(ctx, other.Group(), "", nil)),
		"Create":   errorOf(r.Create(ctx, other.Group())),
		"Union":    errorOf(r.Group().Union(other.Group())),
		"Release":  r.session.Release(must(other.session.Alloc(1))(t)),
		"StartAll": session.StartAll([]session.Request{must(r.RecvInit(nil, 0, 0))(t), must(other.RecvInit(nil, 0, 0))(t)}),
	} {
		assert.ErrorIs(t, err, session.ErrInvalid, call)
	}
	must(r.session.Expose(make([]byte, 8), session.AccessRead))(t) // in the same slot as the other's
	key := must(other.session.Expose(make([]byte, 8), session.AccessRead))(t).Key()
	assert.ErrorIs(t, r.Get(ctx, 0, key, session.Block{Buf: make([]byte, 8)}), session.ErrRegionClosed)
}

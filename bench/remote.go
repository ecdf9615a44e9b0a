package bench

import (
	"context"
	"time"

	"github.com/ibex-rdma/ibex/session"
)

// firstStamp is what a window starts with.
const firstStamp = 7

// target is the leader's view of its peer's part of a window.
type target struct {
	window *session.Window
	rank   int
	buf    []byte // local, and as long as the part
}

// inWindow times the leader's accesses, while its peer waits in a collective.
func inWindow(prepare func(target) loop) measurer {
	return func(ctx context.Context, p *pair, size int, span time.Duration) (timing, error) {
		size = max(size, stampSize)
		w, err := p.comm.AllocWindow(ctx, size, nil)
		if err != nil {
			return timing{}, err
		}
		setStamp(touch(w.Bytes()), firstStamp)
		run := func(context.Context, int) error { return nil }
		if p.leads {
			run = prepare(target{w, p.peer, p.pool[:size]})
		}
		t, err := p.timeLoop(ctx, run, span)
		if err != nil {
			return timing{}, err // Free would wait for the others; the session's abort closes the window
		}
		return t, w.Free(ctx)
	}
}

// expect reads the start of the part into buf, and checks its stamp.
func (t target) expect(ctx context.Context, buf []byte, stamp int) error {
	setStamp(buf, ^stamp)
	if err := t.window.Get(ctx, buf, t.rank, 0); err != nil {
		return err
	}
	return checkStamp(buf, stamp)
}

func get(t target) loop {
	return eachRound(func(ctx context.Context, _ int) error { return t.expect(ctx, t.buf, firstStamp) })
}

// put reads back the last stamp of each batch.
func put(t target) loop {
	puts := eachRound(func(ctx context.Context, round int) error {
		setStamp(t.buf, round)
		return t.window.Put(ctx, t.buf, t.rank, 0)
	})
	return func(ctx context.Context, rounds int) error {
		if err := puts(ctx, rounds); err != nil {
			return err
		}
		return t.expect(ctx, t.buf[:stampSize], rounds-1)
	}
}

func fetchAndAdd(t target) loop {
	return countUp(func(ctx context.Context, _ int64) (int64, error) { return t.window.FetchAndAdd(ctx, t.rank, 0, 1) })
}

func compareAndSwap(t target) loop {
	return countUp(func(ctx context.Context, now int64) (int64, error) {
		return t.window.CompareAndSwap(ctx, t.rank, 0, now, now+1)
	})
}

// countUp repeats an atomic that adds one to the stamp, and returns what it was.
func countUp(increment func(ctx context.Context, now int64) (old int64, err error)) loop {
	now := int64(firstStamp)
	return eachRound(func(ctx context.Context, _ int) error {
		old, err := increment(ctx, now)
		if err == nil && old != now {
			return &stampError{int(old), int(now)}
		}
		now++
		return err
	})
}

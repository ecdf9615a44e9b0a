package rndv

import "github.com/ibex-rdma/ibex/reqtable"

// Ref is a request: a handle and the engine that issued it. The zero Ref is
// null. It is an alias so that a caller can define its own type over it, and
// pass slices of that type here without copying.
type Ref = struct {
	engine *Engine
	handle reqtable.Handle
}

// lookup returns r's op, or nil if r is null or stale.
func (e *Engine) lookup(r Ref) *op {
	if o := e.ops.Lookup(r.handle); o != nil && !o.detached {
		return o
	}
	return nil
}

// engineOf returns the one engine behind reqs, or nil if all are null.
func engineOf[R ~Ref](reqs []R) (e *Engine, err error) {
	for _, r := range reqs {
		switch owner := Ref(r).engine; {
		case owner == e || owner == nil:
		case e == nil:
			e = owner
		default:
			return nil, errMixedSessions
		}
	}
	return e, nil
}

// withOp runs f on r's op under the lock. A null request is left alone.
func withOp(r Ref, f func(*Engine, *op)) error {
	e := r.engine
	if e == nil {
		return nil
	}
	if e.ops.Lookup(r.handle) == nil {
		return ErrStale
	}
	e.lock()
	defer e.unlock()
	o := e.lookup(r)
	if o == nil {
		return ErrStale
	}
	f(e, o)
	return nil
}

// Cancel ends r as cancelled if that is still possible. Either way r completes soon.
func Cancel(r Ref) error {
	return withOp(r, func(e *Engine, o *op) {
		e.cancel(o, nil)
		e.pumpSoon()
	})
}

// Free makes r stale. A pending operation goes on.
func Free(r Ref) error {
	return withOp(r, func(e *Engine, o *op) {
		if o.phase.pending() {
			o.detached = true
			e.wakeAll(&o.waiters)
			return
		}
		if o.phase == done {
			e.noteUndelivered(o)
		}
		e.release(o)
	})
}

var closedChannel = func() chan struct{} {
	ch := make(chan struct{})
	close(ch)
	return ch
}()

// Done returns a channel that is closed once r is not pending.
func Done(r Ref) <-chan struct{} {
	ch := closedChannel
	_ = withOp(r, func(e *Engine, o *op) {
		e.flush()
		if !o.phase.pending() {
			return
		}
		if o.doneCh == nil {
			o.doneCh = make(chan struct{})
			e.awaited++
		}
		ch = o.doneCh
	})
	return ch
}

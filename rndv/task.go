package rndv

import "runtime"

// Go runs the collective on a goroutine of its own, calls End with the result,
// and returns a request for it. The request cannot be cancelled.
func (k Collective) Go(run func(Collective) error) (Ref, error) {
	e := k.context.engine
	e.lock()
	o, err := e.newOp(task)
	if err != nil {
		e.unlock()
		return Ref{}, k.End(err)
	}
	o.phase = delegated
	r := Ref{e, o.handle}
	e.waking++ // so that a Wait parks, instead of spinning on the thread that the task needs
	e.unlock()

	go func() {
		growStack()
		k.arrive()
		err := run(k)
		e.lock() // once for both steps, or teardown could finish between them
		defer e.unlock()
		o.phase, o.status = done, Status{Source: k.context.rank, Err: k.end(err)}
		e.announce(o)
	}()
	return r, nil
}

// arrive counts the task as running. One with other members goes straight on to
// the engine, and so needs no successor. A lone member may copy for long instead.
func (k Collective) arrive() {
	e := k.context.engine
	e.lock()
	if e.waking--; len(k.context.members) > 1 {
		e.mu.Unlock()
	} else {
		e.unlock()
	}
}

// growStack gives a new goroutine the stack that a collective needs. Growing costs
// time for each frame, and deep in the engine it would double a small collective's.
//
//go:noinline
func growStack() {
	var room [4 << 10]byte
	runtime.KeepAlive(&room)
}

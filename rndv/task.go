package rndv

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
	e.unlock()

	go func() {
		err := run(k)
		e.lock() // once for both steps, or teardown could finish between them
		defer e.unlock()
		o.phase, o.status = done, Status{Source: k.context.rank, Err: k.end(err)}
		e.announce(o)
	}()
	return r, nil
}

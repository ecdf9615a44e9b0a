package rndv

import (
	"context"
)

// Probe runs a Probe or a MatchOnly. Unless wait is set, it gives up at once if
// no message is there. A MatchOnly's request stands for the message that it took.
func (c *Context) Probe(ctx context.Context, s Spec, wait bool) (taken Ref, status Status, found bool, err error) {
	e := c.engine
	e.lock()
	defer e.unlock()
	if !wait {
		e.progress()
	}
	if err := c.check(&s); err != nil {
		return Ref{}, EmptyStatus(), false, err
	}
	o, err := c.start(&s)
	if err != nil {
		return Ref{}, EmptyStatus(), false, err
	}
	if wait {
		e.see(ctx, o)
	} else {
		e.cancel(o, nil)
	}
	status = o.status
	if o.message != nil {
		return Ref{e, o.handle}, status, true, nil
	}
	e.release(o)
	if status.Canceled {
		return Ref{}, EmptyStatus(), false, nil
	}
	return Ref{}, status, status.Err == nil, status.Err
}

// StartReceive begins to receive the message that a MatchOnly took.
func StartReceive(taken Ref, buf []byte) (Ref, error) {
	e := taken.engine
	e.lock()
	defer e.unlock()
	o, err := e.receive(taken, buf)
	if err != nil {
		return Ref{}, err
	}
	return Ref{e, o.handle}, nil
}

// Receive is the blocking form of StartReceive. The message is already the
// caller's, so an expired ctx does not refuse it.
func Receive(ctx context.Context, taken Ref, buf []byte) (Status, error) {
	e := taken.engine
	e.lock()
	defer e.unlock()
	o, err := e.receive(taken, buf)
	if err != nil {
		return EmptyStatus(), err
	}
	status := *e.see(ctx, o)
	e.release(o)
	return status, status.Err
}

func (e *Engine) receive(taken Ref, buf []byte) (*op, error) {
	if err := e.usable(); err != nil {
		return nil, err
	}
	holder := e.lookup(taken)
	if holder == nil {
		return nil, ErrStale
	}
	o, err := e.newOp(Recv)
	if err != nil {
		return nil, err
	}
	m := holder.message
	holder.message = nil
	e.release(holder)

	ch := m.channel
	o.Spec, o.context, o.exact = Spec{Buf: buf, Rank: ch.rank, Tag: m.tag, Kind: Recv}, ch.context, true
	e.begin(o, ch)
	e.meet(o, m)
	e.pumpSoon()
	return o, nil
}

package rndv

import (
	"context"
	"errors"
	"fmt"
)

// plain is the cheap test that most operations pass. The rest need check.
func (c *Context) plain(s *Spec) bool {
	return s.Tag >= 0 && uint(s.Rank) < uint(len(c.members)) && !c.retired && c.abandoned == nil
}

// check validates an operation of the program's.
func (c *Context) check(s *Spec) error {
	if c.plain(s) {
		return nil
	}
	if s.collective {
		return c.checkCollective(s.Tag)
	}
	if err := c.usable(); err != nil {
		return err
	}
	anySource, anyTag := s.Kind.matches() && s.Rank == AnySource, s.Kind.matches() && s.Tag == AnyTag
	switch {
	case !anySource && uint(s.Rank) >= uint(len(c.members)):
		return fmt.Errorf("%w: rank %d; this communicator has ranks 0 to %d", ErrInvalid, s.Rank, len(c.members)-1)
	case !anyTag && s.Tag < 0:
		return fmt.Errorf("%w: tag %d; a tag is 0 or more, or AnyTag in a receive", ErrInvalid, s.Tag)
	case anySource && c.hints.NoAnySource:
		return fmt.Errorf("%w: mpi_assert_no_any_source is set; name the source, or clear the hint", ErrAssertion)
	case anyTag && c.hints.NoAnyTag:
		return fmt.Errorf("%w: mpi_assert_no_any_tag is set; name the tag, or clear the hint", ErrAssertion)
	}
	return nil
}

// Start begins an operation and returns its request.
func (c *Context) Start(s *Spec) (r Ref, err error) {
	e := c.engine
	e.lock()
	if !c.plain(s) {
		err = c.check(s)
	}
	if err == nil {
		var o *op
		if o, err = c.start(s); err == nil {
			r = Ref{e, o.handle}
		}
	}
	e.unlock()
	return r, err
}

// start begins a valid operation in a new op.
func (c *Context) start(s *Spec) (*op, error) {
	handle, o := c.engine.ops.Acquire()
	if o == nil {
		return nil, ErrTooManyRequests
	}
	o.reset(handle, s.Kind)
	if s.Kind == Send && c.sentAtOnce(o, s) {
		return o, nil
	}
	o.Buf, o.Rank, o.Tag, o.collective, o.context = s.Buf, s.Rank, s.Tag, s.collective, c
	c.engine.activate(o)
	return o, nil
}

// sentAtOnce completes o if the send that s describes needs no wait.
func (c *Context) sentAtOnce(o *op, s *Spec) bool {
	ch := c.channelTo(s.Rank)
	if !ch.sendNow(s.Tag, s.Buf) {
		return false
	}
	o.phase = done
	o.status.set(c.rank, s.Tag, len(s.Buf), nil)
	ch.peer.depart()
	return true
}

// activate begins the operation that o describes.
func (e *Engine) activate(o *op) {
	var ch *channel
	if o.Rank != AnySource {
		ch = o.context.channelTo(o.Rank)
	}
	if o.Kind == Send && !o.collective {
		ch.peer.lookForCredit(len(o.Buf))
	}
	e.begin(o, ch)
	if o.Kind.matches() {
		o.exact = false
		e.post(o)
	} else {
		ch.enqueue(o)
	}
	if !e.busy.empty() {
		e.pumpSoon()
	}
}

// Do runs an operation to its end, and writes its status. When it returns, the
// buffer is not in use.
func (c *Context) Do(ctx context.Context, s *Spec, status *Status) error {
	e := c.engine
	err := ctx.Err()
	e.lock()
	if err == nil && !c.plain(s) {
		err = c.check(s)
	}
	var o *op
	if err == nil {
		if s.Kind == Send {
			if ch := c.channelTo(s.Rank); ch.sendNow(s.Tag, s.Buf) {
				ch.peer.departNow()
				status.set(c.rank, s.Tag, len(s.Buf), nil)
				e.unlock()
				return nil
			}
		}
		o, err = c.start(s)
	}
	if err == nil {
		outcome := e.see(ctx, o)
		err = outcome.Err
		status.set(outcome.Source, outcome.Tag, outcome.Bytes, err)
		e.release(o)
	} else {
		*status = EmptyStatus()
	}
	e.unlock()
	return err
}

// see sees o through for a blocking call, which holds its only handle. If ctx
// ends first it cancels o, or lets it finish where that is too late. The status
// is o's own, and goes with it.
func (e *Engine) see(ctx context.Context, o *op) *Status {
	if o.phase.pending() {
		if err := e.await(ctx, o); err != nil {
			e.abandon(o, err)
			e.flush()
		}
	} else {
		e.flush() // or else waiting has, and what is held now is for others to share
	}
	if o.status.Canceled { // by Finalize
		o.status.Canceled, o.status.Err = false, errSessionClosed
	}
	return &o.status
}

// abandon ends o, of which the caller holds the only handle, as soon as its
// buffer is free: with err, unless it finishes first.
func (e *Engine) abandon(o *op, err error) {
	if !o.phase.pending() {
		return
	}
	if ch := o.channel; ch != nil && ch.peer.awaitingConnection() {
		err = fmt.Errorf("ibex: still connecting to rank %d, which may not have opened this session yet: %w", ch.rank, err)
	}
	e.cancel(o, err)
	e.pumpSoon()
	if o.phase.pending() {
		_ = e.await(context.Background(), o)
		if o.status.Err != nil && !errors.Is(o.status.Err, err) {
			o.status.Err = fmt.Errorf("%w (after %w)", o.status.Err, err)
		}
	}
}

// Exchange runs a send and a receive at once, and returns the receive's status.
func (c *Context) Exchange(ctx context.Context, send, recv Spec) (Status, error) {
	if err := ctx.Err(); err != nil {
		return EmptyStatus(), err
	}
	e := c.engine
	e.lock()
	defer e.unlock()
	for _, s := range [...]*Spec{&send, &recv} {
		if err := c.check(s); err != nil {
			return EmptyStatus(), err
		}
	}
	// A message that can leave at once travels while the receive is being posted.
	to := c.channelTo(send.Rank)
	sent := send.Kind == Send && e.ops.HasSpare() && to.sendNow(send.Tag, send.Buf)
	if sent {
		to.peer.commit()
	}
	in, err := c.start(&recv)
	if err != nil {
		return EmptyStatus(), err
	}
	defer e.release(in)
	if !sent {
		if err := c.sendBehind(ctx, &send); err != nil {
			e.abandon(in, err)
			return in.status, err
		}
	}
	status := e.see(ctx, in)
	return *status, status.Err
}

// sendBehind runs the send of an Exchange whose receive has started.
func (c *Context) sendBehind(ctx context.Context, send *Spec) error {
	if send.collective { // starting the receive may have taken in a revocation
		if err := c.checkCollective(send.Tag); err != nil {
			return err
		}
	}
	o, err := c.start(send)
	if err != nil {
		return err
	}
	defer c.engine.release(o)
	return c.engine.see(ctx, o).Err
}

// Persist returns an inactive request that StartAll runs, any number of times.
func (c *Context) Persist(s Spec) (Ref, error) {
	e := c.engine
	e.lock()
	defer e.unlock()
	if err := c.check(&s); err != nil {
		return Ref{}, err
	}
	o, err := e.newOp(s.Kind)
	if err != nil {
		return Ref{}, err
	}
	o.Spec, o.context, o.persistent = s, c, true
	return Ref{e, o.handle}, nil
}

// StartAll starts inactive persistent requests, in order: all of them, or on an error none.
func StartAll[R ~Ref](reqs []R) error {
	e, err := engineOf(reqs)
	if err != nil || len(reqs) == 0 {
		return err
	}
	if e == nil {
		return errNotPersistent
	}
	e.lock()
	defer e.unlock()
	// Each request is marked as it passes, which catches one that is listed twice.
	for i, r := range reqs {
		o, err := e.startable(Ref(r))
		if err != nil {
			for _, marked := range reqs[:i] {
				e.lookup(Ref(marked)).phase = inactive
			}
			return err
		}
		o.phase = done
	}
	for _, r := range reqs {
		o := e.lookup(Ref(r))
		if o.Kind == Send && o.context.sentAtOnce(o, &o.Spec) {
			e.started++
			o.order = e.started
		} else {
			e.activate(o)
		}
	}
	return nil
}

var (
	errNotPersistent = fmt.Errorf("%w: only a request from SendInit or RecvInit can be started", ErrInvalid)
	errActive        = fmt.Errorf("%w: the request is active; complete it with Wait or Test before starting it again", ErrInvalid)
)

func (e *Engine) startable(r Ref) (*op, error) {
	o := e.lookup(r)
	switch {
	case o == nil && r.engine != nil:
		return nil, ErrStale
	case o == nil || !o.persistent:
		return nil, errNotPersistent
	case o.phase != inactive:
		return nil, errActive
	}
	return o, o.context.check(&o.Spec)
}

package rndv

import (
	"context"
	"slices"

	"github.com/ibex-rdma/ibex/reqtable"
)

// Wildcards for a receive or a probe.
const (
	AnySource = -1
	AnyTag    = -1
)

// Status is the outcome of an operation. Package session documents its fields.
type Status struct {
	Source, Tag, Bytes int
	Canceled           bool
	Err                error
}

// EmptyStatus is the status of no operation.
func EmptyStatus() Status { return Status{Source: AnySource, Tag: AnyTag} }

// set writes a status that is not cancelled. The message path fills statuses in
// place: copying one just after its fields were stored stalls the processor.
func (s *Status) set(source, tag, bytes int, err error) {
	s.Source, s.Tag, s.Bytes, s.Canceled, s.Err = source, tag, bytes, false, err
}

// Kind says what an operation does.
type Kind uint8

// The kinds of operation.
const (
	Send     Kind = iota
	SendSync      // a send that ends only once a receive has matched it
	Recv
	Probe     // reports a message and leaves it
	MatchOnly // takes a message out of matching, for Receive
	flush     // proves that earlier sends have arrived
	task      // stands for a collective that runs on a goroutine
	fetch     // a Get
	update    // a Put or an atomic
)

func (k Kind) sends() bool   { return k <= SendSync }
func (k Kind) matches() bool { return k >= Recv && k <= MatchOnly }

// phase is where an op stands, and so which queue holds it.
type phase uint8

const (
	inactive  phase = iota // persistent, and not started
	done                   // its status awaits collection
	posted                 // receive or probe, in a tagQueue
	queued                 // send or flush, in peer.sends
	offered                // send or flush, awaiting the peer's answer
	matched                // receive, in peer.matched until it may claim
	claimed                // receive that awaits the commit, or send in peer.steps that will make it
	committed              // send or receive whose bytes are moving
	delegated              // task, which only its goroutine can end
	accessing              // fetch or update
)

func (p phase) pending() bool { return p > done }

// Spec describes an operation. Rank is the destination or the source.
type Spec struct {
	Buf       []byte
	Rank, Tag int
	Kind      Kind

	collective bool
}

// op is an operation in the request table.
type op struct {
	Spec
	phase      phase
	persistent bool
	detached   bool // no handle is left, so completion releases it
	impatient  bool // its caller gave up too late to cancel

	handle  reqtable.Handle
	order   uint64 // Engine.started at its start
	status  Status
	node    node[op]
	context *Context
	channel *channel // nil while any source may match
	waiters []*waiter
	doneCh  chan struct{}
	excuse  error // what an impatient op was cancelled with

	message *message // the offer that it matched, or what a MatchOnly took
	transfer
	access *access
}

func (e *Engine) newOp(kind Kind) (*op, error) {
	handle, o := e.ops.Acquire()
	if o == nil {
		return nil, ErrTooManyRequests
	}
	o.reset(handle, kind)
	return o, nil
}

func (o *op) reset(handle reqtable.Handle, kind Kind) {
	o.handle, o.Kind, o.phase = handle, kind, inactive
	o.persistent, o.detached = false, false
}

// release frees o's slot and whatever it kept alive.
func (e *Engine) release(o *op) {
	o.context, o.Buf, o.status.Err = nil, nil, nil
	e.ops.Release(o.handle)
}

// begin counts o as pending. ch is nil for a wildcard.
func (e *Engine) begin(o *op, ch *channel) {
	e.started++
	e.pending++
	o.order, o.node.owner = e.started, o
	o.context.pending++
	o.channel = ch
	o.count(1)
}

// count books o, or with -1 unbooks it, on whoever it depends on.
func (o *op) count(n int) {
	if o.channel != nil {
		o.channel.peer.pending += n
	} else {
		o.context.wildcards += n
		o.context.engine.wildcards += n
	}
}

// moveTo ties a wildcard receive to the source that it matched, or with nil unties it.
func (o *op) moveTo(ch *channel) {
	o.count(-1)
	o.channel = ch
	o.count(1)
}

// complete ends a pending op, which holds no region.
func (e *Engine) complete(o *op, status Status) {
	o.status = status
	e.finish(o)
}

// finish is complete for an op whose status is set. It is the only way to end one.
func (e *Engine) finish(o *op) {
	c := o.context
	if o.impatient {
		o.impatient, o.excuse = false, nil
		o.channel.peer.impatient--
	}
	if o.ticket != 0 {
		e.tickets.Release(o.ticket)
		o.ticket = 0
	}
	o.phase = done
	if o.detached || e.closing {
		e.noteUndelivered(o)
		e.nudgeTeardown()
	}
	o.node.unlink()
	o.count(-1)
	o.channel = nil
	e.pending--
	e.advanced++
	if len(o.waiters) > 0 || o.doneCh != nil || o.detached {
		e.announce(o)
	}
	if c.pending--; c.pending == 0 && c.retired {
		c.settle()
	}
}

// announce tells whoever waits that o is done.
func (e *Engine) announce(o *op) {
	e.wakeAll(&o.waiters)
	if o.doneCh != nil {
		close(o.doneCh)
		o.doneCh = nil
		e.awaited--
	}
	if o.detached {
		e.release(o)
	}
}

func (e *Engine) wakeAll(waiters *[]*waiter) {
	for _, w := range *waiters {
		w.woken = true
		e.unpark(w)
	}
	*waiters = (*waiters)[:0]
}

// sent is the status of a send that succeeded.
func (c *Context) sent(tag, bytes int) Status { return Status{Source: c.rank, Tag: tag, Bytes: bytes} }

// unfinished is the status of an op that moved no message: it failed with err,
// or else was cancelled.
func (o *op) unfinished(err error) Status {
	status := Status{Source: o.Rank, Tag: o.Tag, Canceled: err == nil, Err: err}
	if o.Kind.sends() {
		status.Source = o.context.rank
	}
	return status
}

// cancel ends o with err, or as cancelled, if it has not passed the point of no
// return. Otherwise it sees to it that a stalled peer cannot hold o for long.
func (e *Engine) cancel(o *op, err error) {
	switch o.phase {
	case inactive, done, delegated:
	case accessing:
		e.cancelAccess(o, err)
	case offered:
		o.channel.peer.retract(o)
		fallthrough
	case posted, queued:
		e.complete(o, o.unfinished(err))
	case matched, claimed, committed:
		if !o.impatient {
			o.impatient, o.excuse = true, err
			o.channel.peer.watchForStall()
		}
	}
}

// await blocks until the pending op o completes or ctx ends. Others may collect
// o before await returns, unless the caller holds its only handle.
func (e *Engine) await(ctx context.Context, o *op) error {
	w := e.newWaiter()
	if o.channel != nil {
		w.from = o.channel.peer
	}
	o.waiters = append(o.waiters, w)
	err := e.block(ctx, w)
	if err != nil {
		forget(&o.waiters, w)
	}
	return err
}

func forget(waiters *[]*waiter, w *waiter) {
	*waiters = slices.DeleteFunc(*waiters, func(other *waiter) bool { return other == w })
}

package session

import (
	"context"

	"github.com/ibex-rdma/ibex/rndv"
)

// Status is the outcome of an operation:
//
//	Source, Tag int  the message's sender and tag
//	Bytes int        how much was sent or received, or a probed message's size
//	Canceled bool    the operation was cancelled, and moved no message
//	Err error        why it failed, or nil
//
// A send's Source is the sender's own rank. An operation that failed or was
// cancelled before it had a message shows the source and tag that it was given.
type Status = rndv.Status

// EmptyStatus returns the status that a completion call gives when it has no
// outcome to report: [AnySource], [AnyTag], and nothing else set. No real
// outcome equals it.
func EmptyStatus() Status { return rndv.EmptyStatus() }

// Request is a handle on an operation. It is small and comparable, and its zero
// value is the null request.
//
// An operation completes once. Any number of goroutines may Wait or Test on
// copies of its request: one gets the status, and the rest get [ErrStale] and
// the empty status. A stale request never reaches a later operation.
//
// A persistent request is not made stale by completion, but inactive, until the
// next Start. A null or inactive request counts as complete, with the empty
// status and no error.
type Request rndv.Ref

// Wait blocks until the operation ends, and returns its status and the status's
// error. If ctx ends first, the request stays pending and its buffer in use.
func (r Request) Wait(ctx context.Context) (status Status, err error) {
	_, err = r.complete(ctx, rndv.Wait, &status)
	return status, err
}

// Test is a Wait that does not block.
func (r Request) Test() (status Status, done bool, err error) {
	done, err = r.complete(context.Background(), rndv.Test, &status)
	return status, done, err
}

// Peek is a Test that leaves the request as it is, still to be completed.
func (r Request) Peek() (status Status, done bool, err error) {
	done, err = r.complete(context.Background(), rndv.Peek, &status)
	return status, done, err
}

func (r Request) complete(ctx context.Context, mode rndv.Mode, status *Status) (done bool, err error) {
	gate := rndv.GateOf(r)
	if err := gate.Enter(); err != nil {
		*status = EmptyStatus()
		return false, err
	}
	done, err = rndv.One(ctx, rndv.Ref(r), mode, status)
	gate.Leave()
	return done, err
}

// Done returns a channel, for use in a select, that is closed once the operation
// has ended. Wait or Test then gives its status. For a persistent request the
// channel belongs to the current activation.
func (r Request) Done() <-chan struct{} { return rndv.Done(rndv.Ref(r)) }

// Cancel asks for the operation to end early. The request must still be
// completed, and its status tells whether it was cancelled or had got too far.
// Either way that takes no longer than [Options.Grace] without progress.
func (r Request) Cancel() error { return r.apply(rndv.Cancel) }

// Free makes the request stale without waiting. A pending operation goes on, and
// keeps its buffer. If it is a send that fails, the session's teardown reports that.
func (r Request) Free() error { return r.apply(rndv.Free) }

func (r Request) apply(f func(rndv.Ref) error) error {
	gate := rndv.GateOf(r)
	if err := gate.Enter(); err != nil {
		return err
	}
	defer gate.Leave()
	return f(rndv.Ref(r))
}

// Start activates an inactive persistent request.
func (r Request) Start() error { return StartAll([]Request{r}) }

// StartAll starts persistent requests in order: all of them, or on an error none.
func StartAll(reqs []Request) error {
	gate := rndv.GateOf(reqs...)
	if err := gate.Enter(); err != nil {
		return err
	}
	defer gate.Leave()
	return rndv.StartAll(reqs)
}

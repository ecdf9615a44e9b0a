package session

import (
	"context"

	"github.com/ibex-rdma/ibex/rndv"
)

// WaitAll blocks until every request has ended, and then completes them all. If
// ctx ends first, it completes none.
//
// The rules of the calls on several requests are the same. The requests belong
// to one session, and concurrent callers pass slices of their own. An entry that
// is completed or stale becomes null, unless it is persistent. statuses is nil or
// at least as long as reqs. If a request failed, the error is [ErrInStatus]; if
// one was stale, it has the empty status and the error is [ErrStale]; both can hold.
func WaitAll(ctx context.Context, reqs []Request, statuses []Status) error {
	_, err := all(ctx, reqs, statuses, rndv.Wait)
	return err
}

// TestAll is a [WaitAll] that does not block.
func TestAll(reqs []Request, statuses []Status) (done bool, err error) {
	return all(context.Background(), reqs, statuses, rndv.Test)
}

// PeekAll is a [TestAll] that leaves the requests as they are.
func PeekAll(reqs []Request, statuses []Status) (done bool, err error) {
	return all(context.Background(), reqs, statuses, rndv.Peek)
}

// WaitAny blocks until a request has ended, completes the first that has, and
// returns its index. If none is active it returns [Undefined] and the empty status.
func WaitAny(ctx context.Context, reqs []Request) (index int, status Status, err error) {
	index, status, _, err = first(ctx, reqs, rndv.Wait)
	return index, status, err
}

// TestAny is a [WaitAny] that does not block. With no active request, done is true.
func TestAny(reqs []Request) (index int, status Status, done bool, err error) {
	return first(context.Background(), reqs, rndv.Test)
}

// PeekAny is a [TestAny] that leaves the requests as they are.
func PeekAny(reqs []Request) (index int, status Status, done bool, err error) {
	return first(context.Background(), reqs, rndv.Peek)
}

// WaitSome blocks until a request has ended, and completes all that have. It
// returns their number n, with their places in indices[:n] and their outcomes in
// statuses[:n]. If none is active, n is [Undefined]. indices is as long as reqs.
func WaitSome(ctx context.Context, reqs []Request, indices []int, statuses []Status) (n int, err error) {
	return some(ctx, reqs, indices, statuses, rndv.Wait)
}

// TestSome is a [WaitSome] that does not block, so n may be 0.
func TestSome(reqs []Request, indices []int, statuses []Status) (n int, err error) {
	return some(context.Background(), reqs, indices, statuses, rndv.Test)
}

// PeekSome is a [TestSome] that leaves the requests as they are.
func PeekSome(reqs []Request, indices []int, statuses []Status) (n int, err error) {
	return some(context.Background(), reqs, indices, statuses, rndv.Peek)
}

func all(ctx context.Context, reqs []Request, statuses []Status, mode rndv.Mode) (bool, error) {
	gate := rndv.GateOf(reqs...)
	if err := gate.Enter(); err != nil {
		return false, err
	}
	defer gate.Leave()
	return rndv.All(ctx, reqs, statuses, mode)
}

func first(ctx context.Context, reqs []Request, mode rndv.Mode) (int, Status, bool, error) {
	gate := rndv.GateOf(reqs...)
	if err := gate.Enter(); err != nil {
		return Undefined, EmptyStatus(), false, err
	}
	defer gate.Leave()
	return rndv.Any(ctx, reqs, mode)
}

func some(ctx context.Context, reqs []Request, indices []int, statuses []Status, mode rndv.Mode) (int, error) {
	gate := rndv.GateOf(reqs...)
	if err := gate.Enter(); err != nil {
		return 0, err
	}
	defer gate.Leave()
	return rndv.Some(ctx, reqs, indices, statuses, mode)
}

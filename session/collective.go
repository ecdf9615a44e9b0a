package session

import (
	"context"

	"github.com/ibex-rdma/ibex/internal/collective"
)

// Barrier returns once every member has called it.
//
// These rules hold for all collectives. Every member calls a communicator's
// collectives in the same order. None succeeds before all members have called
// it, with the same root, operation, type and counts; if they differ, all fail
// with [ErrCommFailed]. A member that gives up, because its ctx ended or an
// argument is bad, fails the others likewise, and one that is gone fails them
// with a [PeerError]. When a call returns, for any reason, its buffers are the
// caller's again. After an error, what its output holds is unspecified.
func (c *Comm) Barrier(ctx context.Context) error {
	return c.runCollective(ctx, &collective.Call{Name: collective.Barrier})
}

// Ibarrier starts a [Comm.Barrier].
//
// These rules hold for all non-blocking collectives. Each takes its place in the
// order when it is started, and matches the blocking form on another member. Its
// buffers are in use until the request completes. Cancel has no effect on it:
// ctx governs the whole collective, and ending ctx gives it up.
func (c *Comm) Ibarrier(ctx context.Context) (Request, error) {
	return c.startCollective(ctx, &collective.Call{Name: collective.Barrier})
}

// Bcast copies the root's buf to every other member's, which has the same length.
// See [Comm.Barrier] for the rules of all collectives, and [Bytes] for those of T.
func (c *Comm) Bcast[T any](ctx context.Context, buf []T, root int) error {
	return c.runCollective(ctx, movement(&collective.Call{Name: collective.Bcast, Root: root}, nil, buf))
}

// Ibcast starts a [Comm.Bcast].
func (c *Comm) Ibcast[T any](ctx context.Context, buf []T, root int) (Request, error) {
	return c.startCollective(ctx, movement(&collective.Call{Name: collective.Bcast, Root: root}, nil, buf))
}

// Reduce is an [Comm.Allreduce] whose result goes to the root alone. The others' out is ignored.
func (c *Comm) Reduce[T any](ctx context.Context, in, out []T, op Op[T], root int) error {
	return c.runCollective(ctx, reduction(&collective.Call{Name: collective.Reduce, Root: root}, in, out, op))
}

// Ireduce starts a [Comm.Reduce].
func (c *Comm) Ireduce[T any](ctx context.Context, in, out []T, op Op[T], root int) (Request, error) {
	return c.startCollective(ctx, reduction(&collective.Call{Name: collective.Reduce, Root: root}, in, out, op))
}

// Allreduce sets out[i], on every member, to the reduction of all members' in[i].
// in and out have one length, and may be the same slice. The result has the same
// bits on every member, and in every run with the same number of members and elements.
func (c *Comm) Allreduce[T any](ctx context.Context, in, out []T, op Op[T]) error {
	return c.runCollective(ctx, reduction(&collective.Call{Name: collective.Allreduce}, in, out, op))
}

// Iallreduce starts an [Comm.Allreduce].
func (c *Comm) Iallreduce[T any](ctx context.Context, in, out []T, op Op[T]) (Request, error) {
	return c.startCollective(ctx, reduction(&collective.Call{Name: collective.Allreduce}, in, out, op))
}

// ReduceScatter is an [Comm.Allreduce] of whose result rank r gets only block r, of
// counts[r] elements. With nil counts the blocks are equal. If in and out are the
// same slice, the result replaces this rank's block of it.
func (c *Comm) ReduceScatter[T any](ctx context.Context, in, out []T, counts []int, op Op[T]) error {
	return c.runCollective(ctx, reduction(&collective.Call{Name: collective.ReduceScatter, InCounts: counts}, in, out, op))
}

// IreduceScatter starts a [Comm.ReduceScatter].
func (c *Comm) IreduceScatter[T any](ctx context.Context, in, out []T, counts []int, op Op[T]) (Request, error) {
	return c.startCollective(ctx, reduction(&collective.Call{Name: collective.ReduceScatter, InCounts: counts}, in, out, op))
}

// Gather joins all members' in, of one length, in the root's out, in rank order.
// The others' out is ignored. If in and out are the same slice, this rank's block
// of it is the input.
func (c *Comm) Gather[T any](ctx context.Context, in, out []T, root int) error {
	return c.runCollective(ctx, movement(&collective.Call{Name: collective.Gather, Root: root}, in, out))
}

// Igather starts a [Comm.Gather].
func (c *Comm) Igather[T any](ctx context.Context, in, out []T, root int) (Request, error) {
	return c.startCollective(ctx, movement(&collective.Call{Name: collective.Gather, Root: root}, in, out))
}

// Gatherv is a [Comm.Gather] in which rank r gives counts[r] elements. Only the root needs counts.
func (c *Comm) Gatherv[T any](ctx context.Context, in, out []T, counts []int, root int) error {
	return c.runCollective(ctx, movement(&collective.Call{Name: collective.Gatherv, OutCounts: counts, Root: root}, in, out))
}

// Igatherv starts a [Comm.Gatherv].
func (c *Comm) Igatherv[T any](ctx context.Context, in, out []T, counts []int, root int) (Request, error) {
	return c.startCollective(ctx, movement(&collective.Call{Name: collective.Gatherv, OutCounts: counts, Root: root}, in, out))
}

// Scatter cuts the root's in into equal blocks, and copies block r to rank r's out.
// The others' in is ignored. If in and out are the same slice, this rank's block
// of it is the output.
func (c *Comm) Scatter[T any](ctx context.Context, in, out []T, root int) error {
	return c.runCollective(ctx, movement(&collective.Call{Name: collective.Scatter, Root: root}, in, out))
}

// Iscatter starts a [Comm.Scatter].
func (c *Comm) Iscatter[T any](ctx context.Context, in, out []T, root int) (Request, error) {
	return c.startCollective(ctx, movement(&collective.Call{Name: collective.Scatter, Root: root}, in, out))
}

// Scatterv is a [Comm.Scatter] in which rank r gets counts[r] elements. Only the root needs counts.
func (c *Comm) Scatterv[T any](ctx context.Context, in, out []T, counts []int, root int) error {
	return c.runCollective(ctx, movement(&collective.Call{Name: collective.Scatterv, InCounts: counts, Root: root}, in, out))
}

// Iscatterv starts a [Comm.Scatterv].
func (c *Comm) Iscatterv[T any](ctx context.Context, in, out []T, counts []int, root int) (Request, error) {
	return c.startCollective(ctx, movement(&collective.Call{Name: collective.Scatterv, InCounts: counts, Root: root}, in, out))
}

// Allgather is a [Comm.Gather] to every member.
func (c *Comm) Allgather[T any](ctx context.Context, in, out []T) error {
	return c.runCollective(ctx, movement(&collective.Call{Name: collective.Allgather}, in, out))
}

// Iallgather starts an [Comm.Allgather].
func (c *Comm) Iallgather[T any](ctx context.Context, in, out []T) (Request, error) {
	return c.startCollective(ctx, movement(&collective.Call{Name: collective.Allgather}, in, out))
}

// Allgatherv is an [Comm.Allgather] in which rank r gives counts[r] elements.
func (c *Comm) Allgatherv[T any](ctx context.Context, in, out []T, counts []int) error {
	return c.runCollective(ctx, movement(&collective.Call{Name: collective.Allgatherv, OutCounts: counts}, in, out))
}

// Iallgatherv starts an [Comm.Allgatherv].
func (c *Comm) Iallgatherv[T any](ctx context.Context, in, out []T, counts []int) (Request, error) {
	return c.startCollective(ctx, movement(&collective.Call{Name: collective.Allgatherv, OutCounts: counts}, in, out))
}

// Alltoall cuts in and out, which may be the same slice, into equal blocks. Block
// r of in goes to rank r, and block r of out comes from rank r.
func (c *Comm) Alltoall[T any](ctx context.Context, in, out []T) error {
	return c.runCollective(ctx, movement(&collective.Call{Name: collective.Alltoall}, in, out))
}

// Ialltoall starts an [Comm.Alltoall].
func (c *Comm) Ialltoall[T any](ctx context.Context, in, out []T) (Request, error) {
	return c.startCollective(ctx, movement(&collective.Call{Name: collective.Alltoall}, in, out))
}

// Alltoallv is an [Comm.Alltoall] that sends inCounts[r] elements to rank r, and receives
// outCounts[r] from it. In place, the two lists must be equal.
func (c *Comm) Alltoallv[T any](ctx context.Context, in, out []T, inCounts, outCounts []int) error {
	return c.runCollective(ctx, movement(&collective.Call{Name: collective.Alltoallv, InCounts: inCounts, OutCounts: outCounts}, in, out))
}

// Ialltoallv starts an [Comm.Alltoallv].
func (c *Comm) Ialltoallv[T any](ctx context.Context, in, out []T, inCounts, outCounts []int) (Request, error) {
	return c.startCollective(ctx, movement(&collective.Call{Name: collective.Alltoallv, InCounts: inCounts, OutCounts: outCounts}, in, out))
}

// movement describes a collective that only moves data.
// movement gives a call its data.
func movement[T any](call *collective.Call, in, out []T) *collective.Call {
	if call.Element, call.Invalid = elementOf[T](); call.Invalid == nil {
		call.In, call.Out = bytesOf(in), bytesOf(out)
	}
	return call
}

func reduction[T any](call *collective.Call, in, out []T, op Op[T]) *collective.Call {
	if op != nil {
		call.Op = op().op
	}
	return movement(call, in, out)
}

func (c *Comm) member() collective.Member {
	return collective.Member{Context: c.context, Rank: c.rank, Size: c.Size(), Limits: &collectiveLimits}
}

// collectiveLimits is a variable so that tests can reach every algorithm with little data.
var collectiveLimits = collective.DefaultLimits

func (c *Comm) runCollective(ctx context.Context, call *collective.Call) error {
	if err := c.session.gate.Enter(); err != nil {
		return err
	}
	defer c.session.gate.Leave()
	c.checkBuffers(call)
	return c.member().Run(ctx, call)
}

func (c *Comm) startCollective(ctx context.Context, call *collective.Call) (Request, error) {
	if err := c.session.gate.Enter(); err != nil {
		return Request{}, err
	}
	defer c.session.gate.Leave()
	c.checkBuffers(call)
	r, err := c.member().Start(ctx, call)
	return Request(r), err
}

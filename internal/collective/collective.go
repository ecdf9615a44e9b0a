// Package collective holds the algorithms of the collective operations, over bytes.
//
// Every collective opens with the same exchange, whose partners depend on
// nothing but the number of ranks (agree.go). It proves that all ranks made the
// same call, and carries the data too if that is small. Only after it does a
// rank follow a schedule that depends on its arguments, so ranks that disagree
// can neither wait for each other in vain nor misread each other's bytes.
package collective

import (
	"context"
	"errors"
	"sync"

	"github.com/ibex-rdma/ibex/rndv"
)

// Limits are the sizes, in bytes, at which the algorithms change. All members
// must have the same.
type Limits struct {
	Vector int // the largest vector that travels with the agreement
	Parcel int // the largest block for a single rank that does
	Chunk  int // the unit of a pipeline
	Stripe int // how much of a vector is reduced at a time
}

// DefaultLimits keep a vector with its header in one eager message on every
// link, and a stripe in the processor's cache.
var DefaultLimits = Limits{Vector: 8 << 10, Parcel: 256, Chunk: 256 << 10, Stripe: 2 << 20}

// Member is one rank of a communicator.
type Member struct {
	Context    *rndv.Context
	Rank, Size int
	Limits     *Limits
}

// Run does the member's part in the communicator's next collective. When it
// returns, the call's buffers are not in use.
func (m Member) Run(ctx context.Context, call *Call) (err error) {
	k, p, err := m.begin(call)
	if err != nil {
		return err
	}
	err = errPanicked
	defer func() { err = k.End(err) }()
	return p.run(ctx, k)
}

var errPanicked = errors.New("its operation panicked")

// Start is a Run in the background.
func (m Member) Start(ctx context.Context, call *Call) (rndv.Ref, error) {
	k, p, err := m.begin(call)
	if err != nil {
		return rndv.Ref{}, err
	}
	return k.Go(func(k rndv.Collective) error { return p.run(ctx, k) })
}

// Disconnect frees the communicator together with the other members.
func (m Member) Disconnect(ctx context.Context) error {
	return m.Context.Disconnect(ctx, func(k rndv.Collective) error {
		return m.newPart(&Call{Name: Disconnect}).run(ctx, k)
	})
}

// begin takes the collective's turn even if the call is bad, so that the other
// members hear of that.
func (m Member) begin(call *Call) (rndv.Collective, *part, error) {
	k, err := m.Context.BeginCollective()
	if err != nil {
		return k, nil, err
	}
	p := m.newPart(call)
	if err := p.checkArguments(); err != nil {
		p.release()
		return k, nil, k.End(err)
	}
	return k, p, nil
}

// part is one member's work on one call. After a failure its steps do nothing,
// so the algorithms read as plain schedules.
type part struct {
	Member
	Call
	ctx context.Context
	k   rndv.Collective
	err error

	count   int    // elements, where all ranks must give the same number
	balance uint64 // see agree
	reused
}

// reused is the memory that a part hands on to a later one. Limits and the number
// of ranks bound it, whatever the size of the data.
type reused struct {
	inEdges, outEdges, workEdges edges
	held, inbox, outbox          []byte
	arrivals, work               []byte
	children                     []int
	transfers                    []transfer
}

var parts = sync.Pool{New: func() any { return new(part) }}

func (m Member) newPart(call *Call) *part {
	p := parts.Get().(*part)
	p.Member, p.Call = m, *call
	return p
}

func (p *part) release() {
	p.cancelAll()
	p.Member, p.Call, p.ctx, p.k, p.err = Member{}, Call{}, nil, rndv.Collective{}, nil
	p.count, p.balance = 0, 0
	parts.Put(p)
}

// run runs the call and releases p.
func (p *part) run(ctx context.Context, k rndv.Collective) error {
	defer p.release()
	if err := ctx.Err(); err != nil {
		return err
	}
	if p.Size == 1 {
		move(p.Out, p.In)
		return nil
	}
	p.ctx, p.k = ctx, k
	switch p.Name {
	case Barrier, Disconnect:
		p.agree(joined, nil)
	case Bcast:
		p.bcast()
	case Reduce, Allreduce, ReduceScatter:
		p.reduce()
	case Allgather, Allgatherv, Split:
		p.allgather()
	case Gather, Gatherv, Scatter, Scatterv, Alltoall, Alltoallv:
		p.deliver()
	}
	return p.err
}

// next returns the rank that lies a distance ahead, or behind if it is negative.
func (p *part) next(distance int) int { return (p.Rank + distance + p.Size) % p.Size }

// whole rounds a number of bytes down to whole elements, and up to one.
func (p *part) whole(bytes int) int { return max(bytes/p.Element.Size, 1) * p.Element.Size }

// sized returns n bytes of a reused buffer, aligned for any element.
func sized(buf *[]byte, n int) []byte {
	const leastAligned = 16 // the allocator packs smaller objects
	if cap(*buf) < n {
		*buf = make([]byte, max(n, leastAligned))
	}
	return (*buf)[:n]
}

package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ibex-rdma/ibex/internal/collective"
	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/rndv"
)

// Comm is a communicator: a group, and a space for messages that no other
// communicator's can enter.
//
// All members must make a communicator, and make those that derive from one
// parent in the same order. Only Split has to exchange anything; the other
// constructors return without waiting for the other members. A new communicator
// starts from the default hints, not from its parent's.
type Comm struct {
	session *Session
	context *rndv.Context
	group   Group
	rank    int

	hintsMu   sync.Mutex
	hints     hints
	allocOnly atomic.Bool // hints.allocOnly(), for the message path
}

// newComm is the one constructor, so every communicator takes hints alike.
func (s *Session) newComm(f wire.Family, group Group, info Info) (*Comm, error) {
	h, err := s.defaultHints().with(info)
	if err != nil {
		return nil, err
	}
	c := &Comm{session: s, group: group, rank: group.Rank(), hints: h}
	c.allocOnly.Store(h.allocOnly())
	if c.context, err = s.engine.OpenContext(f, group.members, h.Hints); err != nil {
		return nil, err
	}
	return c, nil
}

// family digests how a communicator is made, from what all its members know.
func family(method string, key []byte, ranks []int) wire.Family {
	b := binary.AppendUvarint(append([]byte(method), 0), uint64(len(key)))
	b = append(b, key...)
	for _, rank := range ranks {
		b = binary.AppendUvarint(b, uint64(rank))
	}
	sum := sha256.Sum256(b)
	return wire.Family(sum[:])
}

// NewComm makes a communicator over a group that includes this process. All
// members pass the same group and tag. The tag, any string, keeps apart those
// that different parts of a program make over one group.
func (s *Session) NewComm(ctx context.Context, group Group, tag string, info Info) (*Comm, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if group.Rank() == Undefined {
		return nil, fmt.Errorf("%w: this process is no member of the group; only members call NewComm", ErrInvalid)
	}
	if group.session != s {
		return nil, errForeignGroup
	}
	ranks := make([]int, group.Size())
	for i, id := range group.members {
		if ranks[i] = id.WorldRank(); ranks[i] == Undefined {
			return nil, fmt.Errorf("%w: the group has a process from outside the job; use Create on a communicator that has it", ErrInvalid)
		}
	}
	return s.newComm(family("group", []byte(tag), ranks), group, info)
}

// derive makes the communicator over some of c's ranks, which include its own.
func (c *Comm) derive(ctx context.Context, ranks []int, info Info) (*Comm, error) {
	if err := cmp.Or(ctx.Err(), c.context.Usable()); err != nil {
		return nil, err
	}
	group := c.group
	if ranks != nil {
		var err error
		if group, err = group.Include(ranks...); err != nil {
			return nil, err
		}
	}
	return c.session.newComm(family("derived", c.context.Name().Append(nil), ranks), group, info)
}

// Rank returns this process's rank.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of members.
func (c *Comm) Size() int { return c.group.Size() }

// Group returns the members.
func (c *Comm) Group() Group { return c.group }

// Dup makes a communicator with the same members.
func (c *Comm) Dup(ctx context.Context) (*Comm, error) { return c.derive(ctx, nil, nil) }

// DupWithInfo is Dup with hints.
func (c *Comm) DupWithInfo(ctx context.Context, info Info) (*Comm, error) {
	return c.derive(ctx, nil, info)
}

// Create makes a communicator over a group of c's members. A caller outside the
// group gets nil, and need not call at all.
func (c *Comm) Create(ctx context.Context, group Group) (*Comm, error) {
	ranks := make([]int, group.Size())
	for i := range ranks {
		ranks[i] = i
	}
	ranks, err := group.Translate(ranks, c.group)
	switch {
	case err != nil:
		return nil, err
	case slices.Contains(ranks, Undefined):
		return nil, fmt.Errorf("%w: the group has a process that is no member of the communicator", ErrInvalid)
	case group.Rank() == Undefined:
		return nil, c.context.Usable()
	}
	return c.derive(ctx, ranks, nil)
}

// Split is a collective that makes one communicator for each color, ranked by
// key and then by rank in c. A caller whose color is [Undefined] gets nil.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	var invalid error
	if color < 0 && color != Undefined {
		invalid = fmt.Errorf("color %d; a color is 0 or more, or Undefined", color)
	}
	return c.split(ctx, color, key, nil, invalid)
}

// SplitKind says what the members of a [Comm.SplitType] have in common.
type SplitKind int

// SplitShared groups the processes of one host.
const SplitShared SplitKind = 0

// SplitType is Split by what the members share, with hints. A caller whose kind
// is [Undefined] gets nil.
func (c *Comm) SplitType(ctx context.Context, kind SplitKind, key int, info Info) (*Comm, error) {
	_, invalid := c.session.defaultHints().with(info)
	color, err := mesh.HostNumber()
	switch kind {
	case SplitShared:
	case Undefined:
		color = Undefined
	default:
		err = fmt.Errorf("split kind %d; use SplitShared or Undefined", kind)
	}
	return c.split(ctx, color, key, info, cmp.Or(invalid, err))
}

// split takes part even with invalid arguments, so that the others hear of them.
func (c *Comm) split(ctx context.Context, color, key int, info Info, invalid error) (*Comm, error) {
	type entry struct{ color, key int }
	all := make([]entry, c.Size())
	all[c.rank] = entry{color, key}
	call := movement(&collective.Call{Name: collective.Split}, all, all)
	call.Invalid = invalid
	err := c.runCollective(ctx, call)
	if err != nil || color == Undefined {
		return nil, err
	}
	var ranks []int
	for rank := range c.Size() {
		if all[rank].color == color {
			ranks = append(ranks, rank)
		}
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(all[a].key, all[b].key) })
	// The others go on to use the communicator, so a deadline no longer stops us.
	return c.derive(context.WithoutCancel(ctx), ranks, info)
}

// Free marks the communicator and returns at once. New operations are refused
// and pending ones go on. Messages that no pending receive takes are dropped.
func (c *Comm) Free() { c.context.Free() }

// Disconnect is a collective that frees the communicator once every member's
// pending operations have ended and all its messages have arrived. When all of
// a session's communicators that were used are disconnected, its teardown needs no peer.
func (c *Comm) Disconnect(ctx context.Context) error {
	if err := c.session.gate.Enter(); err != nil {
		return err
	}
	defer c.session.gate.Leave()
	return c.member().Disconnect(ctx)
}

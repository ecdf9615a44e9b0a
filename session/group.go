package session

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ibex-rdma/ibex/rndv"
)

// Undefined stands for no rank, index, count or color.
const Undefined = rndv.Undefined

// The process sets.
const (
	WorldSet = "mpi://WORLD" // every rank of the job
	SelfSet  = "mpi://SELF"  // this process
	HostSet  = "ibex://HOST" // the ranks on this host
)

// ProcessSets lists the names that [Session.Group] takes.
func (*Session) ProcessSets() []string { return []string{WorldSet, SelfSet, HostSet} }

// Group is an ordered set of processes. It is immutable and needs no freeing.
// The zero Group is empty.
type Group struct {
	session *Session
	members []rndv.PeerID
}

// Group returns a process set, in world rank order. Any set but [SelfSet] is
// known only once every rank of the job has called Init.
func (s *Session) Group(ctx context.Context, set string) (Group, error) {
	if err := s.engine.Usable(); err != nil {
		return Group{}, err
	}
	is := func(name string) bool { return strings.EqualFold(strings.TrimSpace(set), name) }
	if !slices.ContainsFunc(s.ProcessSets(), is) {
		return Group{}, fmt.Errorf("%w: no process set %q; there are %s", ErrInvalid, set, strings.Join(s.ProcessSets(), ", "))
	}
	if is(SelfSet) {
		return Group{s, []rndv.PeerID{s.self()}}, nil
	}
	if err := s.job.Formed(ctx); err != nil {
		return Group{}, fmt.Errorf("ibex: %w", err)
	}
	world := Group{s, consecutive(s.job.Size())}
	if is(WorldSet) {
		return world, nil
	}
	hosts := s.job.Hosts()
	return world.filter(func(id rndv.PeerID) bool { return hosts[id] == hosts[s.self()] }), nil
}

func (s *Session) self() rndv.PeerID { return rndv.PeerID(s.job.Rank()) }

func consecutive(n int) []rndv.PeerID {
	ids := make([]rndv.PeerID, n)
	for i := range ids {
		ids[i] = rndv.PeerID(i)
	}
	return ids
}

// Size returns the number of members.
func (g Group) Size() int { return len(g.members) }

// Rank returns this process's rank in the group, or [Undefined].
func (g Group) Rank() int {
	if g.session == nil {
		return Undefined
	}
	return slices.Index(g.members, g.session.self())
}

// Equal reports whether two groups have the same members in the same order.
func (g Group) Equal(other Group) bool {
	return slices.Equal(g.members, other.members) && (g.session == other.session || g.Size() == 0)
}

// Include returns the group of the given ranks, in the order given.
func (g Group) Include(ranks ...int) (Group, error) {
	members := make([]rndv.PeerID, len(ranks))
	listed := make(map[int]bool, len(ranks))
	for i, rank := range ranks {
		if err := g.checkRank(rank); err != nil {
			return Group{}, err
		}
		if listed[rank] {
			return Group{}, fmt.Errorf("%w: rank %d is listed twice", ErrInvalid, rank)
		}
		members[i], listed[rank] = g.members[rank], true
	}
	return Group{g.session, members}, nil
}

// Exclude returns the group without the given ranks.
func (g Group) Exclude(ranks ...int) (Group, error) {
	excluded, err := g.Include(ranks...)
	if err != nil {
		return Group{}, err
	}
	return g.Difference(excluded)
}

// Union returns the members of g, followed by the other members of other.
func (g Group) Union(other Group) (Group, error) {
	rest, err := other.Difference(g)
	if err != nil || g.Size() == 0 {
		return rest, err
	}
	return Group{g.session, slices.Concat(g.members, rest.members)}, nil
}

// Intersection returns the members of g that are in other, in g's order.
func (g Group) Intersection(other Group) (Group, error) { return g.sift(other, true) }

// Difference returns the members of g that are not in other, in g's order.
func (g Group) Difference(other Group) (Group, error) { return g.sift(other, false) }

// Translate returns the rank in other of each of the given ranks of g, or
// [Undefined] for one that is no member of other.
func (g Group) Translate(ranks []int, other Group) ([]int, error) {
	index, err := g.indexOf(other)
	if err != nil {
		return nil, err
	}
	translated := make([]int, len(ranks))
	for i, rank := range ranks {
		if err := g.checkRank(rank); err != nil {
			return nil, err
		}
		var found bool
		if translated[i], found = index[g.members[rank]]; !found {
			translated[i] = Undefined
		}
	}
	return translated, nil
}

func (g Group) sift(other Group, keepShared bool) (Group, error) {
	index, err := g.indexOf(other)
	if err != nil {
		return Group{}, err
	}
	return g.filter(func(id rndv.PeerID) bool {
		_, shared := index[id]
		return shared == keepShared
	}), nil
}

func (g Group) filter(keep func(rndv.PeerID) bool) Group {
	return Group{g.session, slices.DeleteFunc(slices.Clone(g.members), func(id rndv.PeerID) bool { return !keep(id) })}
}

var errForeignGroup = fmt.Errorf("%w: the group belongs to another session", ErrInvalid)

// indexOf maps the members of other to their ranks there.
func (g Group) indexOf(other Group) (map[rndv.PeerID]int, error) {
	if g.session != other.session && g.Size() > 0 && other.Size() > 0 {
		return nil, errForeignGroup
	}
	index := make(map[rndv.PeerID]int, other.Size())
	for rank, id := range other.members {
		index[id] = rank
	}
	return index, nil
}

func (g Group) checkRank(rank int) error {
	if rank < 0 || rank >= g.Size() {
		return fmt.Errorf("%w: rank %d; the group has %d members, counted from 0", ErrInvalid, rank, g.Size())
	}
	return nil
}

package qp

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ibex-rdma/ibex/verbs"
)

const (
	maxPKeys = 8
	// maxAttempts bounds Connect, since a path that drops packets takes seconds to fail.
	maxAttempts = 4
)

// address is what a peer learns of an endpoint. It is sent with encoding/binary.
type address struct {
	GID        verbs.GID
	Type       verbs.GIDType
	PrefixBits uint8
	LID        verbs.LID
	Port       uint8 // the same for all the addresses of one port
	PKeys      [maxPKeys]verbs.PKey

	MTU        verbs.MTU
	MaxMessage uint32
	ReadDepth  uint8

	GRHRequired bool
	Far         bool // on another NUMA node than its process
	Foreign     bool // its interface is in another network namespace
	Control     bool // the hosts already reach each other by this IP address
}

func (a address) String() string {
	if a.Type == verbs.GIDTypeIB {
		return fmt.Sprintf("%s GID %s LID %d", a.Type, a.GID, a.LID)
	}
	return fmt.Sprintf("%s GID %s", a.Type, a.GID)
}

func (a address) valid() bool {
	return a.MTU.Bytes() > 0 && a.MaxMessage >= maxFrame && a.ReadDepth > 0 && a.PrefixBits <= 128
}

// class is a kind of address. Only two of a kind reach each other, and lower is better.
type class uint8

const (
	classInfiniBand class = iota
	classIPv4
	classIPv6
	classLinkLocal
	classRoCEv1 // is added to the three above
)

func (a address) class() class {
	c := classIPv6
	switch addr := a.GID.Addr(); {
	case a.Type == verbs.GIDTypeIB:
		return classInfiniBand
	case addr.Is4():
		c = classIPv4
	case addr.IsLinkLocalUnicast():
		c = classLinkLocal
	}
	if a.Type == verbs.GIDTypeRoCEv1 {
		c += classRoCEv1
	}
	return c
}

// neighbours reports whether the addresses are known to share a subnet. On
// Ethernet, link-local addresses look as if they did, wherever they are.
func neighbours(a, b address) bool {
	subnet := netip.PrefixFrom(netip.AddrFrom16(a.GID), int(max(a.PrefixBits, b.PrefixBits)))
	return subnet.Contains(netip.AddrFrom16(b.GID)) && a.class()%classRoCEv1 != classLinkLocal
}

// sharedPartition returns the first of a's partitions in which the two may talk, or 0.
func sharedPartition(a, b address) verbs.PKey {
	for _, x := range a.PKeys {
		for _, y := range b.PKeys {
			if x.Partition() != 0 && x.Partition() == y.Partition() && (x.FullMember() || y.FullMember()) {
				return x.Partition()
			}
		}
	}
	return 0
}

// pair is a path that may work.
type pair struct {
	leader, follower int // positions in the two offers
	partition        verbs.PKey
	demerits         [5]int // the weightiest first
}

// plan returns the pairs to try, in order. Both ends compute the same list.
func plan(leader, follower []address, sameHost bool) []pair {
	var pairs []pair
	for i, a := range leader {
		for j, b := range follower {
			partition := sharedPartition(a, b)
			if !a.valid() || !b.valid() || a.class() != b.class() || partition == 0 {
				continue
			}
			// An address that two hosts both own, such as a bridge's, leads nowhere.
			twins := a.GID == b.GID && !sameHost
			pairs = append(pairs, pair{i, j, partition, [...]int{
				trues(a.Foreign, b.Foreign, twins),
				trues(!neighbours(a, b)),
				int(a.class()),
				trues(a.Far, b.Far),
				trues(!a.Control, !b.Control, a.Port != b.Port),
			}})
		}
	}

	// After a failure, ports that have not been tried are the better bet.
	var order []pair
	var tried [2][256]int
	tries := func(p pair) int { return tried[0][leader[p.leader].Port] + tried[1][follower[p.follower].Port] }
	for len(pairs) > 0 && len(order) < maxAttempts {
		best := slices.MinFunc(pairs, func(p, q pair) int {
			return cmp.Or(
				slices.Compare(p.demerits[:2], q.demerits[:2]),
				cmp.Compare(tries(p), tries(q)),
				slices.Compare(p.demerits[2:], q.demerits[2:]))
		})
		order = append(order, best)
		tried[0][leader[best.leader].Port]++
		tried[1][follower[best.follower].Port]++
		pairs = slices.DeleteFunc(pairs, func(p pair) bool { return p == best })
	}
	return order
}

func trues(conditions ...bool) (count int) {
	for _, condition := range conditions {
		if condition {
			count++
		}
	}
	return count
}

// compareBool orders false before true.
func compareBool(a, b bool) int { return trues(a) - trues(b) }

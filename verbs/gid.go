package verbs

import (
	"cmp"
	"encoding/binary"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/ibex-rdma/ibex/cgo"
)

// GID is a port's global address. On RoCE v2 it is an IP address.
type GID [16]byte

// Addr returns the GID as an IP address, which is IPv4 for ::ffff:a.b.c.d.
func (g GID) Addr() netip.Addr { return netip.AddrFrom16(g).Unmap() }

// SubnetPrefix returns the half that names an InfiniBand subnet.
func (g GID) SubnetPrefix() uint64 { return binary.BigEndian.Uint64(g[:8]) }

func (g GID) String() string { return netip.AddrFrom16(g).String() }

// GIDType is the wire protocol that a GID selects.
type GIDType uint8

// The GID types. Both ends of a path need the same one.
const (
	GIDTypeIB     GIDType = cgo.IBV_GID_TYPE_IB
	GIDTypeRoCEv1 GIDType = cgo.IBV_GID_TYPE_ROCE_V1
	GIDTypeRoCEv2 GIDType = cgo.IBV_GID_TYPE_ROCE_V2
)

func (t GIDType) String() string {
	return nameOf(map[GIDType]string{GIDTypeIB: "InfiniBand", GIDTypeRoCEv1: "RoCE v1", GIDTypeRoCEv2: "RoCE v2"}, "GID type", t)
}

// GIDIndex is a position in a port's GID table.
type GIDIndex uint8

// GIDEntry is a used entry of a GID table.
type GIDEntry struct {
	Index GIDIndex
	GID   GID
	Type  GIDType
	// Netdev names the network interface behind a RoCE entry. It is empty on
	// InfiniBand, and for an interface outside this network namespace.
	Netdev string
}

// GIDs returns the entries of a port's table that a path can use, by rising
// index. Tables have holes, so an entry's position here is not its index.
// Query again after [EventGIDChange].
func (d *Device) GIDs(port PortNum) ([]GIDEntry, error) {
	var table []cgo.GIDEntry
	err := d.usePort("ibv_query_gid_table", port, func(raw *cgo.Context) (err error) {
		table, err = raw.QueryGIDTable()
		return err
	})
	if err != nil {
		return nil, err
	}
	return usableGIDs(table, port), nil
}

func usableGIDs(table []cgo.GIDEntry, port PortNum) []GIDEntry {
	var entries []GIDEntry
	for _, raw := range table {
		// An address vector has eight bits for the index.
		if raw.Port != uint32(port) || raw.GID == (GID{}) || raw.Index > math.MaxUint8 {
			continue
		}
		entry := GIDEntry{Index: GIDIndex(raw.Index), GID: raw.GID, Type: GIDType(raw.Type)}
		if netdev, err := net.InterfaceByIndex(int(raw.IfIndex)); err == nil {
			entry.Netdev = netdev.Name
		}
		entries = append(entries, entry)
	}
	return entries
}

// RankGIDs returns a copy of entries, best first: RoCE v2 with IPv4, with
// routable IPv6, with a link-local address, and then RoCE v1. Entries whose
// interface is out of sight come after all others. Equals go by index, which
// on InfiniBand puts the port's own GID first.
func RankGIDs(entries []GIDEntry) []GIDEntry {
	return slices.SortedFunc(slices.Values(entries), func(a, b GIDEntry) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Index, b.Index))
	})
}

// BestGID returns the first of [RankGIDs], or false if there is none.
func BestGID(entries []GIDEntry) (GIDEntry, bool) {
	if len(entries) == 0 {
		return GIDEntry{}, false
	}
	return RankGIDs(entries)[0], true
}

func (e GIDEntry) rank() int {
	const (
		routableIPv4 = iota
		routableIPv6
		linkLocal
		notIP
		foreignPenalty
	)
	rank := routableIPv6
	switch addr := e.GID.Addr(); {
	case e.Type != GIDTypeRoCEv2:
		rank = notIP
	case addr.IsLinkLocalUnicast():
		rank = linkLocal
	case addr.Is4():
		rank = routableIPv4
	}
	if e.Netdev == "" {
		rank += foreignPenalty
	}
	return rank
}

package verbs

import (
	"fmt"
	"syscall"

	"github.com/ibex-rdma/ibex/cgo"
)

// Path says how packets get from a local port to a remote one.
type Path struct {
	Port    PortNum
	DestLID LID
	SL      uint8 // service level; on RoCE, the Ethernet priority

	// Global adds a routing header, and makes the fields below count.
	Global       bool
	SourceGID    GIDIndex
	DestGID      GID
	HopLimit     uint8
	TrafficClass uint8 // on RoCE v2, the DSCP times four
	FlowLabel    uint32
}

// PathTo returns the path from this port's source entry to a remote port. It
// is global on Ethernet, where the port demands it, and between subnets. A peer
// that gave no GID is taken to be in this subnet.
func (p PortAttr) PathTo(source GIDEntry, destLID LID, destGID GID) Path {
	path := Path{Port: p.Number, DestLID: destLID}
	otherSubnet := destGID != GID{} && destGID.SubnetPrefix() != source.GID.SubnetPrefix()
	if p.LinkLayer == Ethernet || p.GRHRequired || otherSubnet {
		path.Global, path.SourceGID, path.DestGID, path.HopLimit = true, source.Index, destGID, 255
	}
	return path
}

func (p Path) String() string {
	if !p.Global {
		return fmt.Sprintf("port %d to LID %d, SL %d, no GRH", p.Port, p.DestLID, p.SL)
	}
	return fmt.Sprintf("port %d, GID index %d, to GID %s, LID %d, SL %d", p.Port, p.SourceGID, p.DestGID, p.DestLID, p.SL)
}

func (p Path) vector() cgo.AHAttr {
	attr := cgo.AHAttr{Port: uint8(p.Port), DestLID: uint16(p.DestLID), SL: p.SL}
	if p.Global {
		attr.IsGlobal, attr.SourceGID, attr.DestGID = 1, uint8(p.SourceGID), p.DestGID
		attr.HopLimit, attr.TrafficClass, attr.FlowLabel = p.HopLimit, p.TrafficClass, p.FlowLabel
	}
	return attr
}

func pathCures() cures {
	const (
		unreachable = "the destination GID cannot be reached from the source GID's interface: check addresses and routes with ping, or choose another GID index"
		noSuchGID   = "the source GID index is unused: take one from Device.GIDs"
	)
	return cures{
		syscall.ETIMEDOUT: unreachable, syscall.ENETUNREACH: unreachable, syscall.EHOSTUNREACH: unreachable,
		syscall.ENODATA: noSuchGID, syscall.ENOENT: noSuchGID,
		syscall.EINVAL: "build the path with PortAttr.PathTo, from two GIDs of the same type and IP family",
	}
}

// AH is an address handle: a path, made ready for datagrams.
type AH struct {
	h  handle[cgo.AH]
	pd *PD
	// usable is what posts see, under the PD's addresses lock.
	usable *cgo.AH
}

// CreateAH makes an address handle for the domain's UD queue pairs.
func (pd *PD) CreateAH(path Path) (*AH, error) {
	const call = "ibv_create_ah"
	ah := &AH{pd: pd}
	return opened(ah, ah.h.open(lifecycle[cgo.AH]{
		call:    call,
		parents: []*node{&pd.h.node},
		create: func() (*cgo.AH, error) {
			vector := path.vector()
			raw, err := pd.h.raw.CreateAH(&vector)
			ah.usable = raw
			return raw, failed(call, path.String(), err, pathCures())
		},
		destroy: func(raw *cgo.AH) error {
			pd.addresses.Lock()
			ah.usable = nil
			pd.addresses.Unlock()
			return failed("ibv_destroy_ah", "", raw.Destroy(), nil)
		},
	}))
}

// Close destroys the handle. Sends that use it should have completed.
func (ah *AH) Close() error { return ah.h.close() }

package verbs

import (
	"fmt"
	"strconv"

	"github.com/ibex-rdma/ibex/cgo"
)

// PortNum numbers a device's ports, from 1.
type PortNum uint8

// LID is a port's address within an InfiniBand subnet. RoCE has none.
type LID uint16

// PortState is the logical state of a port.
type PortState uint32

// The port states. Only an active port carries traffic.
const (
	PortDown        PortState = cgo.IBV_PORT_DOWN
	PortInit        PortState = cgo.IBV_PORT_INIT // the link is up, but no subnet manager has configured it
	PortArmed       PortState = cgo.IBV_PORT_ARMED
	PortActive      PortState = cgo.IBV_PORT_ACTIVE
	PortActiveDefer PortState = cgo.IBV_PORT_ACTIVE_DEFER
)

func (s PortState) String() string {
	return nameOf(map[PortState]string{
		PortDown: "down", PortInit: "initializing", PortArmed: "armed", PortActive: "active", PortActiveDefer: "active (deferred)",
	}, "port state", s)
}

// LinkLayer is the kind of network behind a port.
type LinkLayer uint8

// The link layers.
const (
	InfiniBand LinkLayer = cgo.IBV_LINK_LAYER_INFINIBAND
	Ethernet   LinkLayer = cgo.IBV_LINK_LAYER_ETHERNET
)

func (l LinkLayer) String() string {
	return nameOf(map[LinkLayer]string{InfiniBand: "InfiniBand", Ethernet: "Ethernet"}, "link layer", l)
}

// MTU is the code of a packet's largest payload. Codes are ordered by size, so
// min gives the MTU of a path.
type MTU uint8

// The MTUs.
const (
	MTU256  MTU = cgo.IBV_MTU_256
	MTU512  MTU = cgo.IBV_MTU_512
	MTU1024 MTU = cgo.IBV_MTU_1024
	MTU2048 MTU = cgo.IBV_MTU_2048
	MTU4096 MTU = cgo.IBV_MTU_4096
)

// Bytes returns the size, or 0 if m is no valid code.
func (m MTU) Bytes() int {
	if m < MTU256 || m > MTU4096 {
		return 0
	}
	return 256 << (m - MTU256)
}

func (m MTU) String() string { return strconv.Itoa(m.Bytes()) }

// PortAttr describes a port at the moment that it was queried.
type PortAttr struct {
	Number      PortNum
	State       PortState
	LinkLayer   LinkLayer
	LID         LID
	ActiveMTU   MTU
	MaxMTU      MTU
	MaxMsgSize  uint32 // bytes in one work request
	GRHRequired bool   // even within an InfiniBand subnet, paths must be global
}

// PKey is the key of an InfiniBand partition.
type PKey uint16

const fullMember PKey = 0x8000

// Partition returns the key without its membership bit. It is 0 for an unused
// entry of the table.
func (k PKey) Partition() PKey { return k &^ fullMember }

// FullMember reports whether the port may talk to every member of the
// partition. Two limited members cannot talk to each other.
func (k PKey) FullMember() bool { return k&fullMember != 0 }

// Port queries a port.
func (d *Device) Port(port PortNum) (PortAttr, error) {
	attr, err := d.queryPort(port)
	if err != nil {
		return PortAttr{}, err
	}
	if attr.LinkLayer == cgo.IBV_LINK_LAYER_UNSPECIFIED { // drivers older than RoCE
		attr.LinkLayer = cgo.IBV_LINK_LAYER_INFINIBAND
	}
	return PortAttr{
		Number:      port,
		State:       PortState(attr.State),
		LinkLayer:   LinkLayer(attr.LinkLayer),
		LID:         LID(attr.LID),
		ActiveMTU:   MTU(attr.ActiveMTU),
		MaxMTU:      MTU(attr.MaxMTU),
		MaxMsgSize:  attr.MaxMsgSize,
		GRHRequired: attr.Flags&cgo.IBV_QPF_GRH_REQUIRED != 0,
	}, nil
}

// PKeys returns a port's partition table, in which a key's position is its index.
func (d *Device) PKeys(port PortNum) ([]PKey, error) {
	const call = "ibv_query_pkey"
	attr, err := d.queryPort(port)
	if err != nil {
		return nil, err
	}
	keys := make([]PKey, attr.PKeyTableLen)
	err = d.usePort(call, port, func(raw *cgo.Context) error {
		for i := range keys {
			key, err := raw.QueryPKey(uint8(port), i)
			if err != nil {
				return err
			}
			keys[i] = PKey(key)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return keys, nil
}

func (d *Device) queryPort(port PortNum) (attr cgo.PortAttr, err error) {
	err = d.usePort("ibv_query_port", port, func(raw *cgo.Context) error { return raw.QueryPort(uint8(port), &attr) })
	return attr, err
}

// usePort runs a query if the device is open and has the port.
func (d *Device) usePort(call string, port PortNum, query func(*cgo.Context) error) error {
	return d.h.use(call, func(raw *cgo.Context) error {
		if err := checkLimits(call, d.portLimit(port)); err != nil {
			return err
		}
		return failed(call, fmt.Sprintf("%s port %d", d.attr.Name, port), query(raw), nil)
	})
}

func (d *Device) portLimit(port PortNum) limit {
	return limit{"the port number", int(port), 1, d.attr.Ports}
}

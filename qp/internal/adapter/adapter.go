// Package adapter is the part of verbs that the rc link uses, as interfaces, so
// that a fake can stand in for hardware. Methods mean what their namesakes in
// package verbs mean, except that the caller closes children before parents.
package adapter

import (
	"context"
	"net"
	"net/netip"

	"github.com/ibex-rdma/ibex/qp/internal/memlock"
	"github.com/ibex-rdma/ibex/verbs"
)

// System is a host's devices, as one process sees them.
type System interface {
	Devices() ([]string, error)
	Open(device string) (Device, error)
	// Far reports that none of the process's CPUs is on the device's NUMA node.
	Far(device string) bool
	// Netdev describes a network interface. An unknown one has no addresses.
	Netdev(name string) Netdev
	Memlock() *memlock.Budget
}

// Netdev is a network interface's addresses.
type Netdev struct {
	Prefixes []netip.Prefix
	Hardware net.HardwareAddr
}

// Device is an open adapter.
type Device interface {
	Attr() verbs.DeviceAttr
	Port(verbs.PortNum) (verbs.PortAttr, error)
	GIDs(verbs.PortNum) ([]verbs.GIDEntry, error)
	PKeys(verbs.PortNum) ([]verbs.PKey, error)
	WaitAsyncEvent(context.Context) (verbs.AsyncEvent, error)
	AllocPD() (PD, error)
	CreateCQ(size int) (CQ, error)
	Close() error
}

// PD is a protection domain.
type PD interface {
	RegisterMemory([]byte, verbs.Access) (MR, error)
	CreateSRQ(size int) (SRQ, error)
	// CreateQP makes an RC queue pair. srq may be nil.
	CreateQP(cq CQ, srq SRQ, caps verbs.QPCaps) (QP, error)
	Close() error
}

// MR is a memory region.
type MR interface {
	Region() verbs.Region
	Close() error
}

// CQ is a completion queue with a completion channel of its own.
type CQ interface {
	ID() verbs.CQID
	Poll([]verbs.Completion) (int, error)
	Arm() error
	// FD is readable while TakeEvent has an event.
	FD() int
	// TakeEvent reports whether the last Arm has been spent. It never blocks.
	TakeEvent() (bool, error)
	Close() error
}

// RecvQueue takes receives.
type RecvQueue interface {
	PostRecv([]verbs.RecvWR) (int, error)
}

// SRQ is a shared receive queue.
type SRQ interface {
	RecvQueue
	ID() verbs.SRQID
	Close() error
}

// QP is an RC queue pair.
type QP interface {
	RecvQueue
	Number() verbs.QPN
	Caps() verbs.QPCaps
	ToInit(verbs.InitAttr) error
	ToRTR(verbs.RTRAttr) error
	ToRTS(verbs.RTSAttr) error
	ToError() error
	State() (verbs.QPState, error)
	PostSend([]verbs.SendWR) (int, error)
	Close() error
}

// Package fake is a fabric of RDMA adapters in pure Go, for tests. It behaves as
// mlx5 does wherever that is less forgiving than rxe, and fails the test when a
// rule is broken, even one that hardware would punish only now and then.
//
//	fabric := fake.NewFabric(t)
//	rc, err := qp.Open(engine, qp.Config{System: fabric.Host(fabric.RoCE())})
//
// It has no clock: a request runs as it is posted, unless the fabric is held,
// and retries run out at once.
package fake

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/ibex-rdma/ibex/verbs"
)

// Reporter is told of each broken rule. A testing.TB is one.
type Reporter interface {
	Errorf(format string, args ...any)
}

// Fabric connects the adapters of its hosts. One lock guards everything on it.
type Fabric struct {
	reporter Reporter

	mu       sync.Mutex
	serial   uint32 // the source of addresses, numbers and keys
	adapters []*Adapter
	qps      map[verbs.QPN]*queuePair
	held     bool
	stats    Stats
}

// Stats counts what has been asked of the fabric's adapters.
type Stats struct {
	Sends, Reads, Writes int // work requests that were posted
	EmptySends           int // the sends of no bytes
	Signalled            int
	Registrations        int
	Crossings            int // calls on the data path, each of which would enter C
}

// NewFabric returns an empty fabric.
func NewFabric(reporter Reporter) *Fabric {
	return &Fabric{reporter: reporter, qps: map[verbs.QPN]*queuePair{}}
}

// Stats returns the counts so far.
func (f *Fabric) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stats
}

// Hold keeps requests in their send queues until Resume.
func (f *Fabric) Hold() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.held = true
}

// Resume runs the requests that Hold kept back, and lets later ones run.
func (f *Fabric) Resume() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.held = false
	for _, qp := range f.qps {
		qp.advance()
	}
}

// breach reports a broken rule, and returns it as the error of the call.
func (f *Fabric) breach(format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	f.reporter.Errorf("fake adapter: %s", text)
	return fmt.Errorf("%s: %w", text, syscall.EINVAL)
}

func (f *Fabric) next() uint32 {
	f.serial++
	return f.serial
}

// Adapter is a device. A test may change its fields until it gives it to a host.
type Adapter struct {
	verbs.DeviceAttr

	Port      Port // the only one
	MaxInline int
	// Far puts the device on another NUMA node than the process.
	Far bool
	// OpenError makes it a device that is listed but cannot be opened.
	OpenError error
	// NoLastWQE leaves out the event that follows a failure of a QP with an SRQ.
	NoLastWQE bool
	// ReusesKeys gives a registration the lowest remote key that is free, where
	// hardware repeats one in 256.
	ReusesKeys bool
	// QPsEver, unless 0, is how many queue pairs it makes before it refuses.
	QPsEver int

	host     *Host
	contexts []*device
	qpsMade  int
}

// Port is an adapter's port. RoCE subnets are /24 for IPv4 and /64 for IPv6.
type Port struct {
	verbs.PortAttr

	GIDs  []verbs.GIDEntry
	PKeys []verbs.PKey
	// WireBytes is the largest payload that the switch passes. Others vanish.
	WireBytes int
}

func (f *Fabric) adapter(layer verbs.LinkLayer) (*Adapter, uint32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	number := uint32(len(f.adapters) + 1)
	a := &Adapter{
		Transport: verbs.TransportIB, Ports: 1, MaxSRQ: 1 << 16, MaxSRQWR: 1<<15 - 1, MaxQPWR: 1 << 15,
		MaxCQE: 1<<22 - 1, MaxQPRdAtom: 16, MaxQPInitRdAtom: 16,
		MaxInline: 956,
		Port: Port{
			PortAttr: verbs.PortAttr{
				Number: 1, State: verbs.PortActive, LinkLayer: layer,
				ActiveMTU: verbs.MTU4096, MaxMTU: verbs.MTU4096, MaxMsgSize: 1 << 30,
			},
			PKeys: []verbs.PKey{0xffff}, WireBytes: verbs.MTU4096.Bytes(),
		},
	}
	f.adapters = append(f.adapters, a)
	return a, number
}

// InfiniBand returns an adapter with a LID of its own, whose default partition
// is not the first in its table.
func (f *Fabric) InfiniBand() *Adapter {
	a, number := f.adapter(verbs.InfiniBand)
	a.Port.LID = verbs.LID(number)
	a.Port.GIDs = []verbs.GIDEntry{{GID: GID(fmt.Sprintf("fe80::2:c903:0:%x", number)), Type: verbs.GIDTypeIB}}
	a.Port.PKeys = []verbs.PKey{0x7fff, 0, 0xffff}
	return a
}

// RoCE returns an adapter with an IPv4 address of its own. Its GID table has
// both versions of RoCE, and a hole that differs from its neighbours'.
func (f *Fabric) RoCE() *Adapter {
	a, number := f.adapter(verbs.Ethernet)
	netdev, hole := fmt.Sprintf("eth%d", number), verbs.GIDIndex(2*(number%3))
	local, ip := GID(fmt.Sprintf("fe80::%x", number)), GID(fmt.Sprintf("10.0.%d.%d", number/256, number%256))
	a.Port.GIDs = []verbs.GIDEntry{
		{Index: 0, GID: local, Type: verbs.GIDTypeRoCEv1, Netdev: netdev},
		{Index: 1, GID: local, Type: verbs.GIDTypeRoCEv2, Netdev: netdev},
		{Index: 2 + hole, GID: ip, Type: verbs.GIDTypeRoCEv1, Netdev: netdev},
		{Index: 3 + hole, GID: ip, Type: verbs.GIDTypeRoCEv2, Netdev: netdev},
	}
	return a
}

// GID returns the GID of an IP address, and panics if it is not one.
func GID(ip string) verbs.GID { return netip.MustParseAddr(ip).As16() }

func (p *Port) gid(index verbs.GIDIndex) (verbs.GIDEntry, bool) {
	i := slices.IndexFunc(p.GIDs, func(e verbs.GIDEntry) bool { return e.Index == index })
	if i < 0 {
		return verbs.GIDEntry{}, false
	}
	return p.GIDs[i], true
}

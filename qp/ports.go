package qp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

// maxAddresses is how many addresses an end offers.
const maxAddresses = 64

// endpoint is one GID of a usable port.
type endpoint struct {
	address

	device string
	port   verbs.PortAttr
	gid    verbs.GIDEntry
	pkeys  []verbs.PKey // the port's whole table
}

// portTable keeps the last survey while events would tell of a change.
type portTable struct {
	current atomic.Bool

	mu        sync.Mutex
	endpoints []endpoint
}

func (t *portTable) invalidate() { t.current.Store(false) }

func (t *portTable) get(s *settings) (endpoints []endpoint, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.current.Swap(true) || t.endpoints == nil {
		t.endpoints, err = survey(s)
	}
	return t.endpoints, err
}

// surveyor collects the endpoints that the settings allow, and why others are not.
type surveyor struct {
	*settings

	endpoints []endpoint
	ports     uint8
	faults    []string
}

// survey returns at least one endpoint, or says what is wrong with each port.
func survey(s *settings) ([]endpoint, error) {
	names, err := s.System.Devices()
	if err != nil {
		return nil, err
	}
	if s.Device != "" {
		i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, s.Device) })
		if i < 0 {
			return nil, fmt.Errorf("%w named %q: choose one of %s", verbs.ErrNoDevice, s.Device, strings.Join(names, ", "))
		}
		names = names[i : i+1]
	}
	v := surveyor{settings: s}
	for _, name := range names {
		if err := v.device(name); err != nil {
			v.faults = append(v.faults, fmt.Sprintf("%s: %v", name, err))
		}
	}
	if len(v.endpoints) == 0 {
		return nil, fmt.Errorf("no usable RDMA port: %s", strings.Join(v.faults, "; "))
	}
	// If there are too many to offer, every port keeps its best.
	slices.SortStableFunc(v.endpoints, func(a, b endpoint) int {
		return cmp.Or(compareBool(a.Foreign, b.Foreign), cmp.Compare(a.class(), b.class()))
	})
	return v.endpoints[:min(len(v.endpoints), maxAddresses)], nil
}

func (v *surveyor) device(name string) error {
	device, err := v.System.Open(name)
	if err != nil {
		return err
	}
	defer device.Close()
	attr := device.Attr()
	switch {
	case attr.Transport != verbs.TransportIB:
		return fmt.Errorf("it is an %s device, and rc needs InfiniBand or RoCE: switch it to RoCE, or use the tcp link", attr.Transport)
	case attr.MaxQPRdAtom == 0 || attr.MaxQPInitRdAtom == 0:
		return errors.New("its queue pairs cannot read remote memory: use another device, or the tcp link")
	case int(v.port) > attr.Ports:
		return fmt.Errorf("it has no port %d: choose one from 1 to %d", v.port, attr.Ports)
	}
	for i := range attr.Ports {
		if number := verbs.PortNum(i + 1); v.port == 0 || v.port == number {
			if err := v.addPort(device, number); err != nil {
				v.faults = append(v.faults, fmt.Sprintf("%s:%d: %v", name, number, err))
			}
		}
	}
	return nil
}

func (v *surveyor) addPort(device adapter.Device, number verbs.PortNum) error {
	port, err := device.Port(number)
	switch {
	case err != nil:
		return err
	case port.State == verbs.PortInit:
		return errors.New("the port has no subnet manager: start one, such as opensm")
	case port.State != verbs.PortActive:
		return fmt.Errorf("the port is %s: check its cable, and that its interface is up", port.State)
	}
	gids, err := v.gids(device, port)
	if err != nil {
		return err
	}
	table, err := device.PKeys(number)
	if err != nil {
		return err
	}
	pkeys, err := v.pkeys(table)
	if err != nil {
		return err
	}
	attr := device.Attr()
	shared := address{
		Port: v.ports, LID: port.LID, MTU: port.ActiveMTU, MaxMessage: port.MaxMsgSize, PKeys: pkeys,
		ReadDepth:   1 << (bits.Len(uint(min(attr.MaxQPRdAtom, attr.MaxQPInitRdAtom, maxReadDepth))) - 1),
		GRHRequired: port.GRHRequired, Far: v.System.Far(attr.Name),
	}
	v.ports++
	for _, gid := range gids {
		e := endpoint{shared, attr.Name, port, gid, table}
		e.GID, e.Type, e.PrefixBits = gid.GID, gid.Type, v.prefixBits(gid)
		e.Foreign = port.LinkLayer == verbs.Ethernet && gid.Netdev == ""
		v.endpoints = append(v.endpoints, e)
	}
	return nil
}

// gids returns the entries that the settings allow.
func (v *surveyor) gids(device adapter.Device, port verbs.PortAttr) ([]verbs.GIDEntry, error) {
	table, err := device.GIDs(port.Number)
	if err != nil {
		return nil, err
	}
	if len(table) == 0 {
		return nil, errors.New("the port has no GID here: give its interface an IP address in this network namespace")
	}
	allowed := slices.DeleteFunc(slices.Clone(table), func(gid verbs.GIDEntry) bool {
		return v.GIDIndex != nil && int(gid.Index) != *v.GIDIndex || v.Interface != "" && !v.onInterface(gid)
	})
	if len(allowed) == 0 {
		var have []string
		for _, gid := range table {
			have = append(have, strings.TrimSpace(fmt.Sprintf("%d: %s %s %s", gid.Index, gid.Type, gid.GID.Addr(), gid.Netdev)))
		}
		return nil, fmt.Errorf("no GID has the index and interface that were set: choose from [%s]", strings.Join(have, ", "))
	}
	if port.LinkLayer == verbs.InfiniBand {
		return allowed[:1], nil // the others are aliases
	}
	return allowed, nil
}

// onInterface also knows an IPoIB interface, whose hardware address ends in its port's GID.
func (v *surveyor) onInterface(gid verbs.GIDEntry) bool {
	if gid.Type == verbs.GIDTypeIB {
		return bytes.HasSuffix(v.System.Netdev(v.Interface).Hardware, gid.GID[:])
	}
	return gid.Netdev == v.Interface
}

// prefixBits returns the length of the GID's subnet prefix, as part of its 128 bits.
func (v *surveyor) prefixBits(gid verbs.GIDEntry) uint8 {
	if gid.Type == verbs.GIDTypeIB {
		return 64
	}
	for _, prefix := range v.System.Netdev(gid.Netdev).Prefixes {
		if addr := prefix.Addr(); addr == gid.GID.Addr() {
			return uint8(128 - addr.BitLen() + prefix.Bits())
		}
	}
	return 128
}

// pkeys returns the keys to offer: those of full membership first.
func (v *surveyor) pkeys(table []verbs.PKey) (offer [maxPKeys]verbs.PKey, err error) {
	used := slices.DeleteFunc(slices.Clone(table), func(key verbs.PKey) bool { return key.Partition() == 0 })
	allowed := slices.DeleteFunc(slices.Clone(used), func(key verbs.PKey) bool {
		return v.PKey != 0 && key.Partition() != verbs.PKey(v.PKey).Partition()
	})
	if len(allowed) == 0 {
		return offer, fmt.Errorf("the port is not in partition %#04x: choose from %#04x, or ask the subnet manager's owner", v.PKey, used)
	}
	slices.SortStableFunc(allowed, func(a, b verbs.PKey) int { return compareBool(b.FullMember(), a.FullMember()) })
	copy(offer[:], allowed)
	return offer, nil
}

package fake

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/qp/internal/memlock"
	"github.com/ibex-rdma/ibex/verbs"
)

// Host is one process's view of some adapters: the System of a qp.Config.
type Host struct {
	fabric   *Fabric
	adapters []*Adapter
	budget   *memlock.Budget

	pinned, pinLimit int
	live             verbs.Resources
}

// Host returns a host with the adapters, which are named mlx5_0 and onwards.
func (f *Fabric) Host(adapters ...*Adapter) *Host {
	h := &Host{fabric: f, adapters: adapters}
	for i, a := range adapters {
		a.host, a.Name = h, fmt.Sprintf("mlx5_%d", i)
	}
	return h.LimitMemlock(memlock.Unlimited)
}

// LimitMemlock sets the limit of a host that is not yet in use, and returns the host.
func (h *Host) LimitMemlock(bytes int) *Host {
	h.pinLimit, h.budget = bytes, memlock.New(bytes)
	return h
}

// Resources counts the objects that are open.
func (h *Host) Resources() verbs.Resources {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	return h.live
}

// Pinned returns the bytes that count against the memlock limit.
func (h *Host) Pinned() int {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	return h.pinned
}

// Crash fails the host's open devices as a firmware fault does: they raise a
// fatal event and complete nothing more. They work again once reopened.
func (h *Host) Crash() {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	for _, a := range h.adapters {
		for _, d := range a.contexts {
			d.dead = true
			d.raise(verbs.AsyncEvent{Type: verbs.EventDeviceFatal})
		}
	}
}

func (h *Host) pin(bytes int) error {
	if bytes > h.pinLimit-h.pinned {
		return fmt.Errorf("pinning %d bytes: %w", bytes, syscall.ENOMEM)
	}
	h.pinned += bytes
	return nil
}

func (h *Host) Memlock() *memlock.Budget { return h.budget }

func (h *Host) Devices() (names []string, _ error) {
	for _, a := range h.adapters {
		names = append(names, a.Name)
	}
	if names == nil {
		return nil, verbs.ErrNoDevice
	}
	return names, nil
}

func (h *Host) find(name string) *Adapter {
	return h.adapters[slices.IndexFunc(h.adapters, func(a *Adapter) bool { return a.Name == name })]
}

func (h *Host) Far(device string) bool { return h.find(device).Far }

// Netdev knows the interfaces of RoCE entries, and ibN for InfiniBand device N.
func (h *Host) Netdev(name string) (netdev adapter.Netdev) {
	for i, a := range h.adapters {
		for _, e := range a.Port.GIDs {
			switch addr := e.GID.Addr(); {
			case e.Type == verbs.GIDTypeIB && name == fmt.Sprintf("ib%d", i):
				netdev.Hardware = append(make([]byte, 4), e.GID[:]...)
			case e.Netdev != name || name == "":
			case addr.Is4():
				netdev.Prefixes = append(netdev.Prefixes, netip.PrefixFrom(addr, 24))
			default:
				netdev.Prefixes = append(netdev.Prefixes, netip.PrefixFrom(addr, 64))
			}
		}
	}
	return netdev
}

func (h *Host) Open(name string) (adapter.Device, error) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	a := h.find(name)
	if a.OpenError != nil {
		return nil, a.OpenError
	}
	d := &device{Adapter: a, fabric: h.fabric, bell: make(chan struct{}, 1)}
	d.open("context", h, &h.live.Contexts)
	a.contexts = append(a.contexts, d)
	return d, nil
}

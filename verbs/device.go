package verbs

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/cgo"
)

// Transport is the protocol family that a device speaks.
type Transport int32

// The transports. Queue pairs here need TransportIB, which includes RoCE.
const (
	TransportIB    Transport = cgo.IBV_TRANSPORT_IB
	TransportIWARP Transport = cgo.IBV_TRANSPORT_IWARP
)

func (t Transport) String() string {
	return nameOf(map[Transport]string{TransportIB: "InfiniBand", TransportIWARP: "iWARP"}, "transport", t)
}

// AtomicCap says against what a device's atomics are atomic.
type AtomicCap uint32

// The levels of support for atomics.
const (
	AtomicNone   AtomicCap = cgo.IBV_ATOMIC_NONE // no atomics
	AtomicHCA    AtomicCap = cgo.IBV_ATOMIC_HCA  // against this device's other atomics only
	AtomicGlobal AtomicCap = cgo.IBV_ATOMIC_GLOB // against processors and other devices too
)

func (c AtomicCap) String() string {
	return nameOf(map[AtomicCap]string{AtomicNone: "none", AtomicHCA: "device", AtomicGlobal: "global"}, "atomic capability", c)
}

// GUID identifies a device worldwide.
type GUID uint64

func (g GUID) String() string {
	return fmt.Sprintf("%04x:%04x:%04x:%04x", uint16(g>>48), uint16(g>>32), uint16(g>>16), uint16(g))
}

// DeviceAttr describes a device and its limits.
type DeviceAttr struct {
	Name      string
	Transport Transport
	Software  bool // the kernel emulates the adapter: rxe or siw
	GUID      GUID
	Firmware  string
	VendorID  uint32
	PartID    uint32
	Ports     int // numbered from 1

	MaxQP, MaxCQ, MaxMR, MaxPD, MaxAH int
	MaxSRQ                            int // 0 where there are no shared receive queues

	MaxMRSize   uint64
	MaxQPWR     int // requests in one work queue
	MaxSGE      int // elements in one request
	MaxSGERead  int // elements in one read
	MaxCQE      int // entries in one CQ
	MaxSRQWR    int
	MaxSRQSGE   int
	CompVectors int

	MaxQPRdAtom     int // reads and atomics that a QP can serve at once
	MaxQPInitRdAtom int // reads and atomics that a QP can have outstanding
	Atomics         AtomicCap
}

// The vendor IDs that the kernel's software devices report.
const (
	vendorRXE = 0xffffff
	vendorSIW = 0x626d74
)

// Device is an open RDMA device. Each Open gives a separate one, with its own
// objects and its own queue of asynchronous events.
type Device struct {
	h      handle[cgo.Context]
	attr   DeviceAttr
	events eventFD
	taken  cgo.AsyncEvent // work space, under h.mu
}

// Devices returns the names of this host's devices, sorted. It never returns
// an empty list: the error is then [ErrUnavailable] or [ErrNoDevice].
func Devices() ([]string, error) {
	var names []string
	err := withDevices(func(devices []*cgo.Device) error {
		names = deviceNames(devices)
		return nil
	})
	return names, err
}

// withDevices calls use with a list that is sorted by name and not empty.
func withDevices(use func([]*cgo.Device) error) error {
	const call = "ibv_get_device_list"
	if err := cgo.LoadVerbs(); err != nil {
		cure := "install rdma-core 32 or later (on Debian: libibverbs1 and ibverbs-providers)"
		if errors.Is(err, cgo.ErrDisabled) {
			cure = "build it with CGO_ENABLED=1 and a C compiler"
		}
		return &Error{Call: "dlopen", Err: fmt.Errorf("%w: %w", ErrUnavailable, err), Cure: cure}
	}
	var result error = &Error{
		Call: call, Err: ErrNoDevice,
		Cure: "load the adapter's driver and ib_uverbs, pass /dev/infiniband into a container, or get a software device with softroce run",
	}
	err := cgo.WithDevices(func(devices []*cgo.Device) {
		if len(devices) > 0 {
			result = use(slices.SortedFunc(slices.Values(devices), func(a, b *cgo.Device) int {
				return cmp.Compare(deviceName(a), deviceName(b))
			}))
		}
	})
	if err != nil && !errors.Is(err, syscall.ENOSYS) { // ENOSYS: a kernel without RDMA
		return failed(call, "", err, cures{syscall.EPERM: devicePermissionCure})
	}
	return result
}

const devicePermissionCure = "give this user read and write access to /dev/infiniband/uverbs*"

func deviceName(device *cgo.Device) string { return unix.ByteSliceToString(device.Name[:]) }

func deviceNames(devices []*cgo.Device) []string {
	names := make([]string, len(devices))
	for i, device := range devices {
		names[i] = deviceName(device)
	}
	return names
}

// Open opens the named device, or the first of [Devices] if name is empty.
func Open(name string) (*Device, error) {
	const call = "ibv_open_device"
	d := &Device{}
	return opened(d, withDevices(func(devices []*cgo.Device) error {
		names := deviceNames(devices)
		index := slices.Index(names, cmp.Or(strings.TrimSpace(name), names[0]))
		if index < 0 {
			return &Error{Call: call, Err: fmt.Errorf("%w named %q", ErrNoDevice, name), Cure: "choose one of " + strings.Join(names, ", ")}
		}
		return d.h.open(lifecycle[cgo.Context]{
			call:    call,
			parents: []*node{&process},
			create:  func() (*cgo.Context, error) { return d.create(call, devices[index]) },
			destroy: func(raw *cgo.Context) error {
				d.events.close()
				return failed("ibv_close_device", d.attr.Name, raw.Close(), nil)
			},
		})
	}))
}

func (d *Device) create(call string, device *cgo.Device) (*cgo.Context, error) {
	name := deviceName(device)
	raw, err := device.Open()
	if err != nil {
		return nil, failed(call, name, err, cures{
			syscall.EACCES: devicePermissionCure,
			syscall.EPERM:  devicePermissionCure,
			syscall.ENOENT: "pass /dev/infiniband into the container, and " + devicePermissionCure, // libibverbs reports a forbidden node so too
		})
	}
	var attr cgo.DeviceAttr
	if err = failed("ibv_query_device", name, raw.QueryDevice(&attr), nil); err == nil {
		err = d.events.init(int(raw.AsyncFD))
	}
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	d.attr = DeviceAttr{
		Name:      name,
		Transport: Transport(device.Transport),
		Software:  attr.VendorID == vendorRXE || attr.VendorID == vendorSIW,
		GUID:      GUID(binary.BigEndian.Uint64(attr.NodeGUID[:])),
		Firmware:  unix.ByteSliceToString(attr.Firmware[:]),
		VendorID:  attr.VendorID,
		PartID:    attr.VendorPartID,
		Ports:     int(attr.Ports),

		MaxQP: int(attr.MaxQP), MaxCQ: int(attr.MaxCQ), MaxMR: int(attr.MaxMR),
		MaxPD: int(attr.MaxPD), MaxAH: int(attr.MaxAH), MaxSRQ: int(attr.MaxSRQ),

		MaxMRSize:   attr.MaxMRSize,
		MaxQPWR:     int(attr.MaxQPWR),
		MaxSGE:      int(attr.MaxSGE),
		MaxSGERead:  int(attr.MaxSGERead),
		MaxCQE:      int(attr.MaxCQE),
		MaxSRQWR:    int(attr.MaxSRQWR),
		MaxSRQSGE:   int(attr.MaxSRQSGE),
		CompVectors: int(raw.CompVectors),

		MaxQPRdAtom:     int(attr.MaxQPRdAtom),
		MaxQPInitRdAtom: int(attr.MaxQPInitRdAtom),
		Atomics:         AtomicCap(attr.AtomicCap),
	}
	return raw, nil
}

// Name returns the device's name, such as "mlx5_0".
func (d *Device) Name() string { return d.attr.Name }

// Attr returns the device's description, as read when it was opened.
func (d *Device) Attr() DeviceAttr { return d.attr }

// Close closes everything made from the device, and then the device.
func (d *Device) Close() error { return d.h.close() }

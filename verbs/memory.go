package verbs

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/ibex-rdma/ibex/cgo"
)

// PD is a protection domain: its queue pairs can reach only its memory regions.
type PD struct {
	h      handle[cgo.PD]
	device *Device
	// addresses is read-held while datagrams are posted, so that none of their
	// address handles is destroyed meanwhile.
	addresses sync.RWMutex
}

// AllocPD makes a protection domain.
func (d *Device) AllocPD() (*PD, error) {
	const call = "ibv_alloc_pd"
	pd := &PD{device: d}
	return opened(pd, pd.h.open(lifecycle[cgo.PD]{
		call:    call,
		parents: []*node{&d.h.node},
		create: func() (*cgo.PD, error) {
			raw, err := d.h.raw.AllocPD()
			return raw, failed(call, d.attr.Name, err, nil)
		},
		destroy: func(raw *cgo.PD) error { return failed("ibv_dealloc_pd", "", raw.Dealloc(), nil) },
	}))
}

// Close closes the domain's QPs and SRQs, then the MRs and AHs that they may
// have been using, and then the domain.
func (pd *PD) Close() error { return pd.h.close() }

// Access is a set of rights to memory. Local reading is always allowed.
type Access uint32

// The access rights.
const (
	AccessLocalWrite   Access = cgo.IBV_ACCESS_LOCAL_WRITE // needed by receives and by the results of reads and atomics
	AccessRemoteWrite  Access = cgo.IBV_ACCESS_REMOTE_WRITE
	AccessRemoteRead   Access = cgo.IBV_ACCESS_REMOTE_READ
	AccessRemoteAtomic Access = cgo.IBV_ACCESS_REMOTE_ATOMIC
	// AccessRelaxedOrdering lets writes land in any order before their
	// completion. Devices that lack it ignore it.
	AccessRelaxedOrdering Access = cgo.IBV_ACCESS_RELAXED_ORDERING

	accessRemote = AccessRemoteWrite | AccessRemoteRead | AccessRemoteAtomic
	accessKnown  = AccessLocalWrite | accessRemote | AccessRelaxedOrdering
)

// MR is a memory region: memory that the adapter may reach.
type MR struct {
	h      handle[cgo.MR]
	region Region
	pinner runtime.Pinner
	usable atomic.Bool
}

// RegisterMemory registers buf. Go memory is moved to the heap if need be, and
// is kept alive until Close has succeeded. Other memory must stay mapped until
// then. Remote write and atomic access imply [AccessLocalWrite].
func (pd *PD) RegisterMemory(buf []byte, access Access) (*MR, error) {
	const call = "ibv_reg_mr"
	switch {
	case len(buf) == 0:
		return nil, invalid(call, "an empty buffer", "a request of no bytes needs no region: leave its SGE zero")
	case access&^accessKnown != 0:
		return nil, invalid(call, fmt.Sprintf("access %#x", access), "combine only the Access constants")
	case access&(AccessRemoteWrite|AccessRemoteAtomic) != 0:
		access |= AccessLocalWrite
	}
	mr := &MR{}
	return opened(mr, mr.h.open(lifecycle[cgo.MR]{
		call:    call,
		parents: []*node{&pd.h.node},
		create: func() (*cgo.MR, error) {
			mr.pinner.Pin(&buf[0])
			raw, err := pd.h.raw.RegMR(addressOf(buf), uint64(len(buf)), uint32(access))
			if err != nil {
				mr.pinner.Unpin()
				return nil, failed(call, fmt.Sprintf("%d bytes", len(buf)), err, cures{
					syscall.EFAULT: "the memory must be mapped and writable: copy read-only data first",
					syscall.EINVAL: fmt.Sprintf("the device takes regions of up to %d bytes", pd.device.attr.MaxMRSize),
				})
			}
			mr.region = RegionOf(buf, LKey(raw.LKey), RKey(raw.RKey))
			mr.usable.Store(true)
			return raw, nil
		},
		destroy: mr.deregister,
	}))
}

func (mr *MR) deregister(raw *cgo.MR) error {
	if err := raw.Dereg(); err != nil {
		return &Error{
			Call: "ibv_dereg_mr", Subject: fmt.Sprintf("%d bytes", mr.region.Length), Err: err,
			Cure: "the adapter can still reach the memory: do not reuse it until Close succeeds",
		}
	}
	mr.usable.Store(false)
	mr.pinner.Unpin()
	return nil
}

// Region returns the region's address, length and keys.
func (mr *MR) Region() Region { return mr.region }

// SGE is [Region.SGE], but fails once the region is closed.
func (mr *MR) SGE(part []byte) (SGE, error) {
	if !mr.usable.Load() {
		return SGE{}, closed("MR.SGE")
	}
	return mr.region.SGE(part)
}

// Remote is [Region.Remote], but fails once the region is closed.
func (mr *MR) Remote(part []byte) (RemoteAddr, error) {
	if !mr.usable.Load() {
		return RemoteAddr{}, closed("MR.Remote")
	}
	return mr.region.Remote(part)
}

// Close deregisters the memory, after which no peer can reach it. If it fails,
// the memory stays registered and alive, and Close may be called again.
//
// First poll the completions of the requests that use the region, or close
// their QP: some adapters deliver small payloads only while the CQ is polled.
func (mr *MR) Close() error { return mr.h.close() }

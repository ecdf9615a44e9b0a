package fake

import (
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/qp/internal/memlock"
	"github.com/ibex-rdma/ibex/verbs"
)

type protectionDomain struct {
	object

	device  *device
	regions map[uint32]*memoryRegion // by local and by remote key
}

func (pd *protectionDomain) Close() error { return pd.destroy(func() {}) }

type memoryRegion struct {
	object

	pd     *protectionDomain
	buf    []byte
	region verbs.Region
	access verbs.Access
}

func (pd *protectionDomain) RegisterMemory(buf []byte, access verbs.Access) (adapter.MR, error) {
	f, host := pd.device.fabric, pd.owner
	f.mu.Lock()
	defer f.mu.Unlock()
	switch err := pd.usable(); {
	case err != nil:
		return nil, err
	case len(buf) == 0:
		return nil, f.breach("an empty buffer is registered")
	case access&verbs.AccessRemoteWrite != 0 && access&verbs.AccessLocalWrite == 0:
		return nil, f.breach("remote write access without local write access")
	case !writable(&buf[0]) || !writable(&buf[len(buf)-1]):
		return nil, fmt.Errorf("pinning read-only memory: %w", syscall.EFAULT)
	}
	// The two keys differ, so that one used for the other is caught.
	mr := &memoryRegion{pd: pd, buf: buf, access: access, region: verbs.RegionOf(buf, verbs.LKey(f.next()), pd.nextRKey())}
	if err := mr.pin(host, memlock.Cost(buf)); err != nil {
		return nil, err
	}
	mr.open("MR", host, &host.live.MRs, &pd.object)
	pd.regions[uint32(mr.region.LKey)], pd.regions[uint32(mr.region.RKey)] = mr, mr
	f.stats.Registrations++
	return mr, nil
}

func (pd *protectionDomain) nextRKey() verbs.RKey {
	if !pd.device.ReusesKeys {
		return verbs.RKey(pd.device.fabric.next())
	}
	key := uint32(1 << 31)
	for pd.regions[key] != nil {
		key++
	}
	return verbs.RKey(key)
}

// writable has the kernel atomically OR zero into the word around b, which
// changes nothing and fails on a page that could not be pinned for writing.
func writable(b *byte) bool {
	const (
		wakeOpPrivate = 5 | 128 // FUTEX_WAKE_OP
		orZero        = 2 << 28 // FUTEX_OP_OR
	)
	word := uintptr(unsafe.Pointer(b)) &^ 3
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, word, wakeOpPrivate, 0, 0, word, orZero)
	return errno != unix.EFAULT
}

func (mr *memoryRegion) Region() verbs.Region { return mr.region }

func (mr *memoryRegion) Close() error {
	return mr.destroy(func() {
		delete(mr.pd.regions, uint32(mr.region.LKey))
		delete(mr.pd.regions, uint32(mr.region.RKey))
	})
}

func (mr *memoryRegion) slice(addr uint64, length int, access verbs.Access) ([]byte, bool) {
	offset := addr - mr.region.Addr
	if offset > mr.region.Length || uint64(length) > mr.region.Length-offset || access&^mr.access != 0 {
		return nil, false
	}
	return mr.buf[offset:][:length], true
}

// local returns the memory behind an element. A bad one is always the caller's fault.
func (pd *protectionDomain) local(sge verbs.SGE, access verbs.Access) ([]byte, bool) {
	if sge.Length == 0 {
		return nil, true
	}
	if mr := pd.regions[uint32(sge.LKey)]; mr != nil && mr.region.LKey == sge.LKey {
		if buf, ok := mr.slice(sge.Addr, int(sge.Length), access); ok {
			return buf, true
		}
	}
	_ = pd.device.fabric.breach("%+v is not in an open MR with access %#x", sge, access)
	return nil, false
}

// remote returns the memory that a peer asks for. The key counts even for no bytes.
func (pd *protectionDomain) remote(at verbs.RemoteAddr, length int, access verbs.Access) ([]byte, bool) {
	if mr := pd.regions[uint32(at.RKey)]; mr != nil && mr.region.RKey == at.RKey {
		return mr.slice(at.Addr, length, access)
	}
	return nil, false
}

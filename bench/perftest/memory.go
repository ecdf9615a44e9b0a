package perftest

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/verbs"
)

const (
	cacheLine = 64
	// cycleBytes is what small messages take turns in, as in perftest: an adapter
	// is slower when every message lands in one cache line.
	cycleBytes = 4096
	maxMemory  = 8 << 30 // a server maps it at a client's word
)

// ring lays messages out in an area.
type ring struct{ slots, stride int }

// offset returns where the message with that number lies.
func (r ring) offset(message int) int { return message % r.slots * r.stride }

// ringFor returns the layout for messages of a size.
func ringFor(o Options, size int) ring {
	if o.Verify {
		// A write may begin to land before it finds a receive, hence one slot more.
		return ring{max(o.TxDepth, o.RxDepth) + 1, roundUp(o.Size, cacheLine)}
	}
	stride := roundUp(size, cacheLine)
	return ring{pick(o.Test.Latency, 1, max(cycleBytes/stride, 1)), stride}
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// memory is one registered mapping, cut into two areas for each lane.
type memory struct {
	bytes []byte
	mr    *verbs.MR
	span  int // of an area

	// Receives outlive their round, so they have room for the largest message.
	receiveSize int
	receives    ring
	messages    ring // this round's
}

// area is a part of the memory.
type area struct {
	bytes []byte
	all   verbs.SGE
}

func (m *memory) open(pd *verbs.PD, o Options, access verbs.Access) (err error) {
	m.receiveSize = o.Size + pick(o.Datagram, verbs.GRHSize, 0)
	m.receives = ringFor(o, m.receiveSize)
	m.span = roundUp(m.receives.slots*m.receives.stride, cycleBytes)
	total := 2 * o.QPs * m.span
	if total > maxMemory || m.span >= 1<<32 {
		return fmt.Errorf("the buffers would take %d MiB, and at most %d may: lower -s or -q", total>>20, maxMemory>>20)
	}
	if m.bytes, err = unix.Mmap(-1, 0, total, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return fmt.Errorf("mapping %d bytes of buffers: %w", total, err)
	}
	m.mr, err = pd.RegisterMemory(m.bytes, access)
	return err
}

func (m *memory) area(index int) area {
	bytes := m.bytes[index*m.span:][:m.span]
	all, _ := m.mr.SGE(bytes) // it lies within the region
	return area{bytes, all}
}

func (m *memory) remote(a area) verbs.RemoteAddr {
	remote, _ := m.mr.Remote(a.bytes) // it lies within the region
	return remote
}

// close must follow the closing of the device.
func (m *memory) close() error {
	if m.bytes == nil {
		return nil
	}
	return unix.Munmap(m.bytes)
}

// peek reads a byte that the adapter may be writing.
func (a area) peek(offset int) byte {
	word := (*uint32)(unsafe.Pointer(&a.bytes[offset&^3]))
	return byte(atomic.LoadUint32(word) >> (offset & 3 * 8)) // amd64 and arm64 are little-endian
}

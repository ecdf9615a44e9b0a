package shm

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/link"
)

// memoryID names adopted memory to peers. A link never uses one twice.
type memoryID uint32

// memory is an adopted buffer. A peer gets its descriptor when it first needs
// it, and is told to unmap it once it is forgotten and has no regions.
type memory struct {
	*link.Memory
	id         memoryID
	start      uintptr
	holds      int // one for each region, and one until Forget
	sharedWith []*conn
}

func address(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }

// search returns where in l.memories one that starts at buf is, or would be.
func (l *shmLink) search(buf []byte) (index int, found bool) {
	return slices.BinarySearchFunc(l.memories, address(buf), func(m *memory, addr uintptr) int {
		return cmp.Compare(m.start, addr)
	})
}

// containing returns the adopted memory that holds all of buf, or nil.
func (l *shmLink) containing(buf []byte) *memory {
	i, found := l.search(buf)
	if !found {
		i--
	}
	if i < 0 {
		return nil
	}
	if m := l.memories[i]; address(buf)-m.start+uintptr(len(buf)) <= uintptr(len(m.Bytes)) {
		return m
	}
	return nil
}

func (l *shmLink) Adopt(m *link.Memory) {
	if i, found := l.search(m.Bytes); !found && l.lastID < math.MaxUint32 {
		l.lastID++
		l.memories = slices.Insert(l.memories, i, &memory{Memory: m, id: l.lastID, start: address(m.Bytes), holds: 1})
	}
}

func (l *shmLink) Forget(m *link.Memory) {
	if i, found := l.search(m.Bytes); found {
		l.memories[i].drop()
		l.memories = slices.Delete(l.memories, i, i+1)
	}
}

func (m *memory) drop() {
	if m.holds--; m.holds > 0 {
		return
	}
	for _, c := range m.sharedWith {
		if !c.ended {
			c.withdrawn = append(c.withdrawn, m.id)
			c.addChore()
		}
	}
}

// announceWithdrawn runs in Poll, when no reservation has claim to the next slot.
func (c *conn) announceWithdrawn() (busy bool) {
	for len(c.withdrawn) > 0 && c.makeRoom(0) {
		binary.NativeEndian.PutUint32(c.out.room(c.out.next, 4), uint32(c.withdrawn[0]))
		if c.out.publish(0) {
			c.ringBell()
		}
		c.withdrawn, busy = c.withdrawn[1:], true
	}
	return busy
}

// share reports whether the peer has m's descriptor, or will find it waiting.
func (c *conn) share(m *memory) bool {
	if slices.Contains(m.sharedWith, c) {
		return true
	}
	id := binary.NativeEndian.AppendUint32(nil, uint32(m.id))
	if unix.Sendmsg(c.files, id, unix.UnixRights(int(m.File.Fd())), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) != nil {
		return false
	}
	m.sharedWith = append(m.sharedWith, c)
	return true
}

func (c *conn) Prepare(buf []byte, role link.Role) link.Region {
	if role == link.Target {
		return target{}
	}
	l := c.link
	m := l.containing(buf)
	if m == nil || c.ended || !c.share(m) {
		return nil
	}
	if len(l.spare) == 0 {
		l.spare = append(l.spare, new(source))
	}
	s := l.spare[len(l.spare)-1]
	l.spare = l.spare[:len(l.spare)-1]
	*s = source{link: l, memory: m, offset: address(buf) - m.start}
	m.holds++
	return s
}

// source is a region of adopted memory.
type source struct {
	link   *shmLink
	memory *memory
	offset uintptr
}

func (s *source) Key() (link.Key, bool) {
	return link.Key{Addr: uint64(s.offset), ID: uint32(s.memory.id)}, true
}

func (s *source) Release() {
	s.memory.drop()
	s.memory = nil
	s.link.spare = append(s.link.spare, s)
}

// target is any buffer. It has no key, because nothing could stop a peer that
// was in the middle of writing to it.
type target struct{}

func (target) Key() (link.Key, bool) { return link.Key{}, false }
func (target) Release()              {}

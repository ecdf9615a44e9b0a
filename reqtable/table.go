// Package reqtable stores values under generation-tagged handles, so that a
// handle kept past its release can never reach the slot's next occupant. It is
// a building block, not a stable API.
package reqtable

import (
	"iter"
	"math"
	"sync/atomic"
)

// Handle names one occupancy of one slot: a generation, from 1, above a 32-bit
// index. The zero Handle names nothing, and any value is safe to look up.
type Handle uint64

// Capacity is the number of slots to which a table can grow.
const Capacity = 1 << 24

const chunkSize = 64

type slot[T any] struct {
	// handle is the live handle. In a free slot it has the last generation and
	// the index inverted, so no handle that leads here can equal it.
	handle atomic.Uint64
	next   *slot[T] // in the free stack
	value  T
}

const vacant = math.MaxUint32

// Table holds values of type T at fixed addresses. The zero Table is empty.
//
// Lookup is lock-free and may run at any time. The owner serializes the other
// methods, and guards the values.
type Table[T any] struct {
	chunks atomic.Pointer[[]*[chunkSize]slot[T]]
	free   *slot[T] // a stack, so that the warmest slot is reused first
}

// Acquire occupies a slot, or returns nil if all are taken. The value is as the
// slot's last occupant left it, which lets buffers inside it be reused.
func (t *Table[T]) Acquire() (Handle, *T) {
	if t.free == nil && !t.grow() {
		return 0, nil
	}
	s := t.free
	t.free = s.next
	h := s.handle.Load() ^ vacant + 1<<32
	s.handle.Store(h)
	return Handle(h), &s.value
}

// HasSpare reports whether the next Acquire will succeed without growing.
func (t *Table[T]) HasSpare() bool { return t.free != nil }

func (t *Table[T]) grow() bool {
	var chunks []*[chunkSize]slot[T]
	if old := t.chunks.Load(); old != nil {
		chunks = *old
	}
	first := len(chunks) * chunkSize
	if first == Capacity {
		return false
	}
	chunk := new([chunkSize]slot[T])
	for i := chunkSize - 1; i >= 0; i-- {
		chunk[i].handle.Store(uint64(first+i) ^ vacant)
		chunk[i].next, t.free = t.free, &chunk[i]
	}
	// Readers of the old slice never look past its length, so sharing its array is safe.
	chunks = append(chunks, chunk)
	t.chunks.Store(&chunks)
	return true
}

// Lookup returns h's value, or nil if h is not live.
func (t *Table[T]) Lookup(h Handle) *T {
	if s := t.live(h); s != nil {
		return &s.value
	}
	return nil
}

func (t *Table[T]) live(h Handle) *slot[T] {
	if chunks := t.chunks.Load(); chunks != nil && int(uint32(h)/chunkSize) < len(*chunks) {
		if s := &(*chunks)[uint32(h)/chunkSize][h%chunkSize]; s.handle.Load() == uint64(h) {
			return s
		}
	}
	return nil
}

// Release frees h's slot, and reports whether h was live. A slot that has used
// its last generation is retired, so that no handle is ever issued twice.
func (t *Table[T]) Release(h Handle) bool {
	s := t.live(h)
	if s == nil {
		return false
	}
	s.handle.Store(uint64(h) ^ vacant)
	if h>>32 != math.MaxUint32 {
		s.next, t.free = t.free, s
	}
	return true
}

// All yields the live values. The loop may acquire and release.
func (t *Table[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		chunks := t.chunks.Load()
		if chunks == nil {
			return
		}
		for c, chunk := range *chunks {
			for i := range chunk {
				if s := &chunk[i]; uint32(s.handle.Load()) == uint32(c*chunkSize+i) && !yield(&s.value) {
					return
				}
			}
		}
	}
}

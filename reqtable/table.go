// Package reqtable stores values under generation-tagged handles, so that a
// handle kept past its release can never reach the slot's next occupant. It is
// a building block, not a stable API.
package reqtable

import (
	"iter"
	"math"
	"sync/atomic"
)

// Handle names one occupancy of one slot. The zero Handle names nothing, and
// any 64-bit value is safe to look up.
type Handle uint64

func makeHandle(index, generation uint32) Handle { return Handle(generation)<<32 | Handle(index) }

func (h Handle) index() uint32      { return uint32(h) }
func (h Handle) generation() uint32 { return uint32(h >> 32) }

// Capacity is the number of slots to which a table can grow.
const Capacity = 1 << 24

const chunkSize = 256

type slot[T any] struct {
	occupant atomic.Uint32 // the live generation; 0 while the slot is free
	issued   uint32        // the last generation handed out
	value    T
}

// Table holds values of type T at fixed addresses. The zero Table is empty.
//
// Lookup is lock-free and may run at any time. The owner serializes the other
// methods, and guards the values.
type Table[T any] struct {
	chunks atomic.Pointer[[]*[chunkSize]slot[T]]
	free   []uint32 // a stack, so that the warmest slot is reused first
	used   uint32   // slots that have ever been handed out
}

// Acquire occupies a slot, or returns nil if all are taken. The value is as the
// slot's last occupant left it, which lets buffers inside it be reused.
func (t *Table[T]) Acquire() (Handle, *T) {
	if len(t.free) == 0 && !t.grow() {
		return 0, nil
	}
	last := len(t.free) - 1
	index := t.free[last]
	t.free = t.free[:last]
	s := t.slot(index)
	s.issued++
	s.occupant.Store(s.issued)
	return makeHandle(index, s.issued), &s.value
}

// grow adds one slot to the free stack.
func (t *Table[T]) grow() bool {
	if t.used == Capacity {
		return false
	}
	if t.used%chunkSize == 0 {
		var chunks []*[chunkSize]slot[T]
		if old := t.chunks.Load(); old != nil {
			chunks = *old
		}
		// Readers of the old slice never look past its length, so sharing its array is safe.
		chunks = append(chunks, new([chunkSize]slot[T]))
		t.chunks.Store(&chunks)
	}
	t.free = append(t.free, t.used)
	t.used++
	return true
}

// slot returns nil for an index past the table.
func (t *Table[T]) slot(index uint32) *slot[T] {
	chunks := t.chunks.Load()
	if chunks == nil || int(index/chunkSize) >= len(*chunks) {
		return nil
	}
	return &(*chunks)[index/chunkSize][index%chunkSize]
}

func (s *slot[T]) holds(h Handle) bool {
	return s != nil && h.generation() != 0 && s.occupant.Load() == h.generation()
}

// Lookup returns h's value, or nil if h is not live.
func (t *Table[T]) Lookup(h Handle) *T {
	if s := t.slot(h.index()); s.holds(h) {
		return &s.value
	}
	return nil
}

// Release frees h's slot, and reports whether h was live. A slot that has used
// its last generation is retired, so that no handle is ever issued twice.
func (t *Table[T]) Release(h Handle) bool {
	s := t.slot(h.index())
	if !s.holds(h) {
		return false
	}
	s.occupant.Store(0)
	if s.issued != math.MaxUint32 {
		t.free = append(t.free, h.index())
	}
	return true
}

// All yields the live values. The loop may acquire and release.
func (t *Table[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for index := range t.used {
			if s := t.slot(index); s.occupant.Load() != 0 && !yield(&s.value) {
				return
			}
		}
	}
}

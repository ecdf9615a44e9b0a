package session

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/ibex-rdma/ibex/internal/sharedmem"
	"github.com/ibex-rdma/ibex/link"
)

// Alloc returns n zeroed bytes that are registered with the RDMA adapter and can
// be read by peers on this host, so large messages in them move with one copy
// and no system call. Each allocation holds a descriptor: make few, and slice them.
//
// The slice is valid for as long as it is referenced, like any other. After
// [Session.Release] or teardown it is ordinary memory, which the collector reclaims.
func (s *Session) Alloc(n int) ([]byte, error) {
	if n < 0 {
		return nil, fmt.Errorf("%w: Alloc of %d bytes", ErrInvalid, n)
	}
	if err := s.engine.Usable(); err != nil || n == 0 {
		return nil, err
	}
	bytes, file, err := sharedmem.New(n)
	if err != nil {
		return nil, fmt.Errorf("ibex: Alloc: %w", err)
	}
	m := &link.Memory{Bytes: bytes, File: file}
	s.memory.mu.Lock()
	defer s.memory.mu.Unlock()
	if err := s.engine.Adopt(m); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	s.memory.live = append(s.memory.live, m)
	return bytes[:n:n], nil
}

// Release ends the session's hold on the allocation that buf lies in, ahead of
// teardown. Operations that are using it are not disturbed.
func (s *Session) Release(buf []byte) error {
	a := &s.memory
	a.mu.Lock()
	defer a.mu.Unlock()
	i := a.index(buf)
	switch {
	case cap(buf) == 0 || s.engine.Usable() != nil:
		return nil
	case i < 0:
		return fmt.Errorf("%w: the buffer is not from this session's Alloc, or was released already", ErrInvalid)
	}
	m := a.live[i]
	if !s.engine.Forget(m) {
		return nil
	}
	a.live = slices.Delete(a.live, i, i+1)
	return m.File.Close()
}

// allocations is the memory from Alloc that the session holds. Its lock comes
// before the engine's.
type allocations struct {
	mu   sync.Mutex
	live []*link.Memory
}

func (a *allocations) index(buf []byte) int {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(buf)))
	return slices.IndexFunc(a.live, func(m *link.Memory) bool {
		return start-uintptr(unsafe.Pointer(&m.Bytes[0])) < uintptr(len(m.Bytes))
	})
}

func (a *allocations) contain(buf []byte) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.index(buf) >= 0
}

func (a *allocations) close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var errs []error
	for _, m := range a.live {
		errs = append(errs, m.File.Close())
	}
	a.live = nil
	return errors.Join(errs...)
}

package qp

import (
	"errors"
	"slices"

	"github.com/ibex-rdma/ibex/qp/internal/memlock"
	"github.com/ibex-rdma/ibex/verbs"
)

// holdings are the resources of a domain, hub or connection, as the functions
// that free them.
type holdings []func() error

func (h *holdings) add(free func() error) { *h = append(*h, free) }

// free frees the newest first, which is children before parents.
func (h *holdings) free() (err error) {
	for _, free := range slices.Backward(*h) {
		err = errors.Join(err, free())
	}
	*h = nil
	return err
}

// charge holds locked memory.
func (h *holdings) charge(l *rcLink, bytes int) error {
	if err := l.charge(bytes); err != nil {
		return err
	}
	h.add(func() error {
		l.System.Memlock().Give(bytes)
		return nil
	})
	return nil
}

// buffer is registered memory that belongs to the link.
type buffer struct {
	bytes  []byte
	sge    verbs.SGE
	remote verbs.RemoteAddr
}

// buffers holds count registered buffers of the given size. They are on Go's
// heap, where the race detector sees them and a stray slice cannot dangle.
func (h *holdings) buffers(d *domain, count, size int, access verbs.Access) ([]buffer, error) {
	if count == 0 {
		return nil, nil
	}
	slab := make([]byte, count*size)
	var charged holdings // apart from h, which may long outlive a failure here
	if err := charged.charge(d.link, memlock.Cost(slab)); err != nil {
		return nil, err
	}
	mr, err := d.pd.RegisterMemory(slab, access)
	if err != nil {
		return nil, errors.Join(err, charged.free())
	}
	h.add(charged.free)
	h.add(mr.Close)
	region, buffers := mr.Region(), make([]buffer, 0, count)
	for bytes := range slices.Chunk(slab, size) {
		addr := region.Addr + uint64(len(buffers)*size)
		buffers = append(buffers, buffer{
			bytes:  bytes,
			sge:    verbs.SGE{Addr: addr, Length: uint32(size), LKey: region.LKey},
			remote: verbs.RemoteAddr{Addr: addr, RKey: region.RKey},
		})
	}
	return buffers, nil
}

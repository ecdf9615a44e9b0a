package shm

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

// FuzzRing lays the peer's bytes over the slots and the consumer's position.
// Whatever they are, each end finds them corrupt or stays inside the ring.
func FuzzRing(f *testing.F) {
	f.Add([]byte{8, 0, 0, 0, 1, 0, 0, 0}, uint64(0))
	f.Add([]byte{0x40, 0x80, 0, 0, 1, 0, 0, 0, 57, 0, 0, 0, 1, 0, 0, 0}, position{slots: 3, bulk: 64}.pack())
	f.Add([]byte{0x41, 0x80, 0, 0, 1, 0, 0, 0}, ^uint64(0))
	f.Fuzz(func(t *testing.T, headers []byte, consumed uint64) {
		r := new(ring)
		for i := 0; i < slotCount && len(headers) > 0; i++ {
			header := unsafe.Slice((*byte)(unsafe.Pointer(&r.slots[i].header)), 8)
			copy(header, headers[8*i%len(headers):])
		}
		in := consumer{ring: r}
		for frames := 0; !in.empty(); frames++ {
			size, err := in.size()
			if err != nil {
				break
			}
			require.Less(t, frames, slotCount, "a frame was delivered twice")
			require.Len(t, in.room(in.next, size), size)
			in.release(size)
		}

		out := producer{ring: r, next: in.next}
		r.consumed.Store(consumed)
		if out.refresh() != nil {
			return
		}
		for frames := 0; out.fits(maxFrame); frames++ {
			require.Less(t, frames, bulkSize/maxFrame, "more frames fit than the ring holds")
			require.Len(t, out.room(out.next, maxFrame), maxFrame)
			out.publish(maxFrame)
		}
	})
}

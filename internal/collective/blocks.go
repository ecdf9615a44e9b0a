package collective

import "unsafe"

// edges cuts a buffer into a block for each rank: rank r has bytes e[r] to e[r+1].
type edges []int

func (e *edges) reset()        { *e = append((*e)[:0], 0) }
func (e *edges) add(bytes int) { *e = append(*e, (*e)[len(*e)-1]+bytes) }

// spread makes blocks that are as even as whole elements allow.
func (e *edges) spread(elements, size, ranks int) {
	e.reset()
	for rank := range ranks {
		e.add((elements + rank) / ranks * size)
	}
}

// only gives all the bytes to one rank.
func (e *edges) only(owner, bytes, ranks int) {
	e.reset()
	for rank := range ranks {
		if rank == owner {
			e.add(bytes)
		} else {
			e.add(0)
		}
	}
}

func (e edges) block(buf []byte, rank int) []byte { return buf[e[rank]:e[rank+1]] }

// span returns n blocks from first on, in two pieces since it may wrap around to rank 0.
func (e edges) span(buf []byte, first, n int) [2][]byte {
	ranks := len(e) - 1
	end := min(first+n, ranks)
	return [2][]byte{buf[e[first]:e[end]], buf[:e[first+n-end]]}
}

func (e edges) digest() (sum uint64) {
	for _, edge := range e {
		sum = mix(sum, edge)
	}
	return sum
}

// mix adds a number to a digest, by the SplitMix64 generator's step. Unlike
// maphash, it gives the same in every process.
func mix(sum uint64, n int) uint64 {
	sum += uint64(n) + 0x9e3779b97f4a7c15
	sum = (sum ^ sum>>30) * 0xbf58476d1ce4e5b9
	sum = (sum ^ sum>>27) * 0x94d049bb133111eb
	return sum ^ sum>>31
}

// window returns up to n bytes of buf from an offset, which may lie past its end.
func window(buf []byte, offset, n int) []byte {
	return buf[min(offset, len(buf)):min(offset+n, len(buf))]
}

func address(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }

func same(a, b []byte) bool { return len(a) > 0 && len(a) == len(b) && &a[0] == &b[0] }

func overlap(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 && (address(a)-address(b) < uintptr(len(b)) || address(b)-address(a) < uintptr(len(a)))
}

// clash reports an overlap that is not work in place.
func clash(a, b []byte) bool { return overlap(a, b) && !same(a, b) }

// move is a copy that does not write a buffer onto itself, which others may be reading.
func move(dst, src []byte) {
	if !same(dst, src) {
		copy(dst, src)
	}
}

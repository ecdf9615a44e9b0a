package verbs

import (
	"fmt"
	"unsafe"
)

// LKey names a memory region to its own adapter.
type LKey uint32

// RKey names a memory region to a peer, and is all that protects it.
type RKey uint32

// SGE is a scatter/gather element: a range within a local memory region. One
// of no bytes, such as the zero SGE, is left out of its request.
type SGE struct {
	Addr   uint64
	Length uint32
	LKey   LKey
}

// Slice returns the part of s from offset low up to high. Like a slice
// expression, it panics if they are out of range.
func (s SGE) Slice(low, high int) SGE {
	if low < 0 || low > high || high > int(s.Length) {
		panic(sliceError{low, high, s.Length})
	}
	return SGE{Addr: s.Addr + uint64(low), Length: uint32(high - low), LKey: s.LKey}
}

// sliceError puts off its formatting, so that Slice is inlined.
type sliceError struct {
	low, high int
	length    uint32
}

func (e sliceError) Error() string {
	return fmt.Sprintf("verbs: SGE.Slice(%d, %d) of %d bytes", e.low, e.high, e.length)
}

// RemoteAddr is a place within a peer's memory region.
type RemoteAddr struct {
	Addr uint64
	RKey RKey
}

// Add returns the place that is offset bytes further on.
func (r RemoteAddr) Add(offset int) RemoteAddr {
	return RemoteAddr{Addr: r.Addr + uint64(offset), RKey: r.RKey}
}

// Region describes registered memory. Unlike an [MR], it keeps nothing alive.
type Region struct {
	Addr   uint64
	Length uint64
	LKey   LKey
	RKey   RKey
}

// RegionOf describes buf as if it were registered under these keys, for code
// that stands in for a device. It moves buf to the heap.
func RegionOf(buf []byte, lkey LKey, rkey RKey) Region {
	return Region{Addr: stableAddressOf(buf), Length: uint64(len(buf)), LKey: lkey, RKey: rkey}
}

// Contains reports whether every byte of part lies within the region.
func (r Region) Contains(part []byte) bool {
	offset := addressOf(part) - r.Addr // wraps, if part lies before the region
	return len(part) == 0 || offset < r.Length && uint64(len(part)) <= r.Length-offset
}

// maxSGELength is the longest message that InfiniBand allows.
const maxSGELength = 1 << 31

// SGE returns the element for part, which must be a slice of the registered
// memory. An empty part gives the zero SGE.
func (r Region) SGE(part []byte) (SGE, error) {
	const call = "Region.SGE"
	switch {
	case len(part) == 0:
		return SGE{}, nil
	case !r.Contains(part):
		return SGE{}, r.outside(call, len(part))
	case len(part) > maxSGELength:
		return SGE{}, invalid(call, fmt.Sprintf("%d bytes", len(part)), "split the transfer at the port's MaxMsgSize")
	}
	return SGE{Addr: addressOf(part), Length: uint32(len(part)), LKey: r.LKey}, nil
}

// Remote returns what a peer needs to reach part, which must be a slice of the
// registered memory. An empty part gives the start of the region.
func (r Region) Remote(part []byte) (RemoteAddr, error) {
	switch {
	case len(part) == 0:
		return RemoteAddr{Addr: r.Addr, RKey: r.RKey}, nil
	case !r.Contains(part):
		return RemoteAddr{}, r.outside("Region.Remote", len(part))
	}
	return RemoteAddr{Addr: addressOf(part), RKey: r.RKey}, nil
}

func (r Region) outside(call string, length int) error {
	return invalid(call, fmt.Sprintf("%d bytes that are not all within the %d registered", length, r.Length),
		"pass a slice of the buffer that was registered")
}

func addressOf(buf []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buf))))
}

// escape is never enabled. That the compiler cannot know it is the point.
var escape struct {
	enabled bool
	sink    []byte
}

// stableAddressOf makes the compiler keep buf off the stack, which can move.
func stableAddressOf(buf []byte) uint64 {
	if escape.enabled {
		escape.sink = buf
	}
	return addressOf(buf)
}

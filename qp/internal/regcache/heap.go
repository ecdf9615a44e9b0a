package regcache

import "unsafe"

// object is an allocation on Go's heap.
type object struct {
	base uintptr
	// size is exact to 8 KiB for a large object. For a small one it is that of
	// the span that holds it, which is at most 80 KiB.
	size int
}

// spanHead is the start of runtime.mspan.
type spanHead struct {
	_            [3]uintptr
	start, pages uintptr
}

const runtimePage = 8192

// The runtime promises to keep this signature (go.dev/issue/67401). No public
// call says how large the object behind a slice is.
//
//go:linkname findObject runtime.findObject
func findObject(p, refBase, refOff uintptr) (base uintptr, span *spanHead, index uintptr)

// heapObject returns the allocation that holds buf, or false for any other
// memory. Should a new runtime lay its spans out differently, the check of the
// bounds fails, and buf is treated as foreign: slower, but safe.
func heapObject(buf []byte) (object, bool) {
	base, span, _ := findObject(address(buf), 0, 0)
	if base == 0 {
		return object{}, false
	}
	size := span.pages * runtimePage
	inside := span.start <= base && end(buf)-span.start <= size
	return object{base, int(size)}, inside && span.start%runtimePage == 0 && base-span.start < 1<<20
}

func address(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }
func end(buf []byte) uintptr     { return address(buf) + uintptr(len(buf)) }

// union returns the slice that covers two overlapping slices of one object.
func union(a, b []byte) []byte {
	if address(b) < address(a) {
		a, b = b, a
	}
	return unsafe.Slice(&a[0], max(end(a), end(b))-address(a))
}

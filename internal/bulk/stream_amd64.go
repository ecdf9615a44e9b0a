package bulk

import "unsafe"

// streamLines copies lines > 0 cache lines to dst, which starts one.
//
//go:noescape
func streamLines(dst, src *byte, lines int)

// copyPastCache copies at least two lines with non-temporal stores.
func copyPastCache(dst, src []byte) {
	dst = dst[:len(src)]
	head := copy(dst[:-uintptr(unsafe.Pointer(&dst[0]))%lineSize], src)
	lines := (len(src) - head) / lineSize
	streamLines(&dst[head], &src[head], lines)
	tail := head + lines*lineSize
	copy(dst[tail:], src[tail:])
}

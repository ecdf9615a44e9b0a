// Package memcheck tells whether a caller's buffer can be read or written. A
// fault inside the engine would end the process, so buffers are tried beforehand.
package memcheck

import (
	"bytes"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"unsafe"
)

// Use is what will be done to a buffer.
type Use bool

// The uses.
const (
	Read  Use = false
	Write Use = true
)

// On 64-bit Linux, Go's heap is made of aligned arenas of 64 MiB, which it never unmaps.
const arenaShift = 26

// arenas caches the numbers of arenas, plus one, that buffers were found in.
var arenas [1024]atomic.Uintptr

// The runtime promises to keep this signature (go.dev/issue/67401).
//
//go:linkname findObject runtime.findObject
func findObject(p, refBase, refOff uintptr) (base uintptr, span unsafe.Pointer, index uintptr)

func address(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }

// Known is the cheap test that most buffers pass. The rest need [Check].
func Known(buf []byte) bool {
	arena := address(buf) >> arenaShift
	return arenas[arena%uintptr(len(arenas))].Load() == arena+1 || len(buf) == 0
}

// Check returns an error unless all of buf allows the use. It changes no byte.
func Check(buf []byte, use Use) error {
	if Known(buf) {
		return nil
	}
	if base, _, _ := findObject(address(buf), 0, 0); base != 0 {
		arena := address(buf) >> arenaShift
		arenas[arena%uintptr(len(arenas))].Store(arena + 1)
		return nil
	}
	at, ok := probe(buf, use)
	switch {
	case ok:
		return nil
	case use == Write:
		return fmt.Errorf("byte %d of the buffer cannot be written: it is read-only, unmapped or past the end of its file", at)
	}
	return fmt.Errorf("byte %d of the buffer cannot be read: it is protected, unmapped or past the end of its file", at)
}

// walkLimit is the largest buffer of which every page is tried. That brings the
// pages into memory, which a vast and sparse mapping could not afford.
const walkLimit = 16 << 20

// probe returns false and the offset of a byte that faults, if there is one.
func probe(buf []byte, use Use) (at int, ok bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	touch := load
	if use == Write {
		touch = rewrite
	}
	if len(buf) > walkLimit {
		if offsets, err := mappingEdges(buf); err == nil {
			for _, at = range offsets {
				touch(&buf[at])
			}
			return 0, true
		}
	}
	page := os.Getpagesize()
	for ; at < len(buf); at += page - int(address(buf[at:]))&(page-1) {
		touch(&buf[at])
	}
	return 0, true
}

// mappingEdges returns the offsets of buf's ends, and of the bytes on both sides
// of each mapping's end within it. A mapping has one protection, a hole follows
// a mapping, and a file that is too short shows in its mapping's last byte.
func mappingEdges(buf []byte) ([]int, error) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	offsets := []int{0}
	for line := range bytes.Lines(maps) {
		span, _, _ := bytes.Cut(line, []byte(" "))
		_, hex, _ := bytes.Cut(span, []byte("-"))
		end, err := strconv.ParseUint(string(hex), 16, 64)
		if err != nil {
			return nil, err
		}
		if offset := uintptr(end) - address(buf); offset > 0 && offset < uintptr(len(buf)) {
			offsets = append(offsets, int(offset)-1, int(offset))
		}
	}
	return append(offsets, len(buf)-1), nil
}

// load reads a byte, and rewrite atomically stores the value that it has. They
// are in assembly because a fault inside the race detector cannot be recovered.
func load(p *byte)
func rewrite(p *byte)

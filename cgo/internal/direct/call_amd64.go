package direct

import (
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	stackSize = 1 << 20  // of addresses; only the pages that C touches take memory
	guardSize = 64 << 10 // the low end of each stack, where an overflow faults
)

// tops holds the upper end of a C stack for each of the scheduler's processors,
// since a goroutine's own is too small. Prepare writes it, and then nothing does.
var tops []uintptr

// Prepare maps the stacks, for the life of the process. It must return before
// the first Call. Processors left without a stack make ordinary calls.
var Prepare = sync.OnceFunc(func() {
	for range max(runtime.NumCPU(), runtime.GOMAXPROCS(0)) {
		stack, err := unix.Mmap(-1, 0, stackSize, unix.PROT_READ|unix.PROT_WRITE,
			unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE|unix.MAP_STACK)
		if err != nil || unix.Mprotect(stack[:guardSize], unix.PROT_NONE) != nil {
			return
		}
		tops = append(tops, uintptr(unsafe.Pointer(&stack[0]))+stackSize)
	}
})

// Call returns fn(arg). arg may point into the goroutine's stack.
func Call(fn, arg unsafe.Pointer) int32 {
	// Pinned, the goroutine has the processor's stack to itself. The runtime also
	// takes a fault in C as fatal then, and raises no panic on a stack it cannot unwind.
	processor := procPin()
	if processor >= len(tops) {
		procUnpin()
		return ordinary(fn, arg)
	}
	result := callOn(tops[processor], fn, arg)
	procUnpin()
	return result
}

//go:noescape
func callOn(top uintptr, fn, arg unsafe.Pointer) int32

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

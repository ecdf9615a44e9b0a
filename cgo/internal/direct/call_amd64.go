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

	// aboveHeap is where the stacks are asked for. Below a goroutine's own, the runtime
	// would take a fault in C for a stack that must grow, and report that instead.
	aboveHeap = 0x7000 << 32
)

// tops holds the upper end of a C stack for each of the scheduler's processors,
// since a goroutine's own is too small. Prepare writes it, and then nothing does.
var tops []uintptr

// Prepare maps the stacks, for the life of the process. It must return before
// the first Call. Processors left without a stack make ordinary calls.
var Prepare = sync.OnceFunc(func() {
	for i := range max(runtime.NumCPU(), runtime.GOMAXPROCS(0)) {
		stack, err := unix.MmapPtr(-1, 0, unsafe.Add(nil, aboveHeap+i*stackSize), stackSize, unix.PROT_READ|unix.PROT_WRITE,
			unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE|unix.MAP_STACK)
		if err != nil || unix.Mprotect(unsafe.Slice((*byte)(stack), guardSize), unix.PROT_NONE) != nil {
			return
		}
		tops = append(tops, uintptr(stack)+stackSize)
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
	raceEnter()
	result := callOn(tops[processor], fn, arg)
	raceLeave()
	procUnpin()
	return result
}

//go:noescape
func callOn(top uintptr, fn, arg unsafe.Pointer) int32

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

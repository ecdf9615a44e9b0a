// Package sharedmem allocates memory that other processes can map and that the
// garbage collector still owns.
//
// A slice of a plain mapping is invisible to the collector, so the mapping must
// either leak or be unmapped while a slice may still point into it. Here the
// shared pages are mapped over the inside of an ordinary heap object instead,
// and private pages are put back when that object becomes unreachable.
package sharedmem

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/memfd"
)

// New returns at least n > 0 zeroed bytes in whole pages, and the sealed memfd
// behind them. The caller closes the file; the bytes outlive it.
func New(n int) ([]byte, *os.File, error) {
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return nil, nil, os.NewSyscallError("sysinfo", err)
	}
	// The runtime treats an allocation that it cannot make as fatal.
	if total := machine.Totalram * uint64(machine.Unit); uint64(n) > total {
		return nil, nil, fmt.Errorf("%d bytes is more than this machine's %d bytes of memory", n, total)
	}
	page := os.Getpagesize()
	size := (n + page - 1) / page * page
	file, err := memfd.Create("ibex-alloc", size)
	if err != nil {
		return nil, nil, err
	}

	object := make([]byte, size+page)
	offset := int(-uintptr(unsafe.Pointer(&object[0])) % uintptr(page))
	// A finalizer, unlike a cleanup, runs before the object's memory can be reused.
	runtime.SetFinalizer(&object[0], func(start *byte) {
		if err := mapOver(unsafe.Add(unsafe.Pointer(start), offset), size, -1, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
			panic(fmt.Errorf("ibex: cannot return shared pages to the heap: %w", err))
		}
	})
	bytes := object[offset : offset+size : offset+size]
	if err := mapOver(unsafe.Pointer(&bytes[0]), size, int(file.Fd()), unix.MAP_SHARED); err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return bytes, file, nil
}

// mapOver avoids unix.MmapPtr, which turns the result into a pointer and so trips checkptr.
func mapOver(at unsafe.Pointer, size, fd, flags int) error {
	_, _, errno := unix.Syscall6(unix.SYS_MMAP, uintptr(at), uintptr(size),
		unix.PROT_READ|unix.PROT_WRITE, uintptr(flags|unix.MAP_FIXED), uintptr(fd), 0)
	if errno != 0 {
		return os.NewSyscallError("mmap", errno)
	}
	return nil
}

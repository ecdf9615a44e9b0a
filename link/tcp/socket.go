package tcp

import (
	"errors"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// unsentLimit is how much the kernel may hold that the peer has no room for. It
// is well under the send buffer that any process may ask for, which leaves
// Shutdown space for the rest of a frame.
const unsentLimit = 128 << 10

func tune(fd int) error {
	return os.NewSyscallError("tcp: setsockopt", errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentLimit),
	))
}

// widen lets the kernel take all that it is allowed to. If it refuses, the rest
// of the frame leaves as the peer reads.
func widen(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, math.MaxInt32)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, math.MaxInt32/2)
}

// unacknowledged counts the bytes, and the FIN, that the peer's kernel may lack.
func unacknowledged(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	return int(n)
}

// onTheWire reports whether more than a FIN has been sent but not acknowledged.
func onTheWire(fd int) bool {
	unsent, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQNSD)
	return unacknowledged(fd)-int(unsent) > 1
}

// The calls below never block, so they need not tell Go's scheduler.

// transfer is send or recv. Its error is unix.EAGAIN if nothing could move.
func transfer(call uintptr, fd int, buf []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), flags, 0, 0)
	return moved(n, errno)
}

func moved(n uintptr, errno unix.Errno) (int, unix.Errno) {
	switch errno {
	case 0:
		return int(n), 0
	case unix.EINTR:
		return 0, unix.EAGAIN
	}
	return 0, errno
}

// gather is a transfer that sends two buffers, of which the first may be empty.
func gather(fd int, head, tail []byte) (int, unix.Errno) {
	parts := [...]unix.Iovec{{Base: unsafe.SliceData(head), Len: uint64(len(head))}, {Base: &tail[0], Len: uint64(len(tail))}}
	message := unix.Msghdr{Iov: &parts[0], Iovlen: uint64(len(parts))}
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
	return moved(n, errno)
}

// ready returns the events that are pending.
func ready(epoll int, events []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return nil
	}
	return events[:n]
}

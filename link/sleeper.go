package link

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Sleeper is where an engine's background goroutine waits for its links.
type Sleeper interface {
	Notifier
	// Sleep returns after a wake-up, or after limit unless that is zero. It may
	// return early. One goroutine calls it.
	Sleep(limit time.Duration) (woken bool)
	// Postpone may put off the end of a timed sleep until limit from now. It needs no lock.
	Postpone(limit time.Duration)
	// Close follows all other use.
	Close() error
}

// epollSleeper gathers the links' descriptors in a private epoll and waits for
// that in Go's netpoller, so a sleeping engine holds no thread.
type epollSleeper struct {
	epoll, bell int
	file        *os.File // owns epoll
	raw         syscall.RawConn
	events      [16]unix.EpollEvent
	fired       func(uintptr) bool // built once, to keep Sleep free of allocation
}

// NewSleeper returns a Sleeper for real descriptors.
func NewSleeper() (Sleeper, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("epoll_create1: %w", err)
	}
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("eventfd: %w", err), unix.Close(epoll))
	}
	// os.NewFile hands only non-blocking descriptors to the netpoller.
	nonblockErr := unix.SetNonblock(epoll, true)
	s := &epollSleeper{epoll: epoll, bell: bell, file: os.NewFile(uintptr(epoll), "epoll")}
	s.fired = func(uintptr) bool {
		n, _ := unix.EpollWait(s.epoll, s.events[:], 0)
		return n != 0
	}
	s.raw, err = s.file.SyscallConn()
	if err := errors.Join(nonblockErr, err, s.Watch(bell)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *epollSleeper) control(op, fd int, mode uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(s.epoll, op, fd, &unix.EpollEvent{Events: unix.EPOLLIN | mode}))
}

func (s *epollSleeper) Watch(fd int) error { return s.control(unix.EPOLL_CTL_ADD, fd, unix.EPOLLET) }

func (s *epollSleeper) WatchOnce(fd int) error {
	err := s.control(unix.EPOLL_CTL_MOD, fd, unix.EPOLLONESHOT)
	if errors.Is(err, unix.ENOENT) {
		return s.control(unix.EPOLL_CTL_ADD, fd, unix.EPOLLONESHOT)
	}
	return err
}

func (s *epollSleeper) Unwatch(fd int) { _ = s.control(unix.EPOLL_CTL_DEL, fd, 0) }

// Wake adds to a counter that is never read: every write is a new edge.
func (s *epollSleeper) Wake() { _, _ = unix.Write(s.bell, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

func (s *epollSleeper) Sleep(limit time.Duration) bool {
	var deadline time.Time
	if limit > 0 {
		deadline = time.Now().Add(limit)
	}
	_ = s.file.SetReadDeadline(deadline)
	return s.raw.Read(s.fired) == nil
}

func (s *epollSleeper) Postpone(limit time.Duration) {
	_ = s.file.SetReadDeadline(time.Now().Add(limit))
}

func (s *epollSleeper) Close() error { return errors.Join(s.file.Close(), unix.Close(s.bell)) }

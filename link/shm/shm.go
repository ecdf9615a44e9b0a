// Package shm is the link between processes that share a kernel. Frames pass
// through a ring in each direction, and adopted memory is read in place. All of
// it is memfd, so nothing outlives the processes. It is a building block, not a
// stable API.
package shm

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/internal/notice"
)

type shmLink struct {
	polled []*conn // started, and neither failed nor ended
	board  notice.Board

	host   link.Host
	bell   *os.File // an eventfd, which every peer holds, or the switchboard's epoll
	bellFD int
	conns  map[*conn]struct{}

	strangers *switchboard // nil unless OpenForStrangers made the link

	memories []*memory // adopted, in order of address
	lastID   memoryID
	spare    []*source
}

// Open returns a link with no connections.
func Open(host link.Host) (link.Link, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("shm: eventfd", err)
	}
	return open(host, fd, nil)
}

func open(host link.Host, fd int, strangers *switchboard) (link.Link, error) {
	l := &shmLink{
		strangers: strangers,
		board:     notice.Board{Notifier: host},
		host:      host,
		bell:      os.NewFile(uintptr(fd), "shm doorbell"),
		bellFD:    fd,
		conns:     map[*conn]struct{}{},
	}
	if err := host.Watch(fd); err != nil {
		return nil, errors.Join(err, l.bell.Close())
	}
	return l, nil
}

func (*shmLink) Name() string { return "shm" }

func (l *shmLink) Poll() bool {
	busy := l.board.Deliver()
	if l.strangers != nil {
		l.strangers.tend(l)
	}
	// Backwards, because a connection that fails takes itself off the list.
	for _, c := range slices.Backward(l.polled) {
		if !c.in.empty() {
			c.receive(batchFrames, batchBytes)
			busy = true
		}
		if c.chores && c.doChores() {
			busy = true
		}
	}
	return busy
}

func (l *shmLink) stopPolling(c *conn) {
	if i := slices.Index(l.polled, c); i >= 0 {
		l.polled = slices.Delete(l.polled, i, i+1)
	}
}

func (l *shmLink) Arm() bool {
	if l.strangers != nil && l.strangers.answer() {
		return false
	}
	for _, c := range l.polled {
		if !c.arm() {
			return false
		}
	}
	return l.board.Arm()
}

func (l *shmLink) Close() error {
	l.host.Unwatch(l.bellFD)
	errs := []error{l.bell.Close()}
	for c := range l.conns {
		errs = append(errs, c.release())
	}
	l.conns, l.polled, l.memories = nil, nil, nil
	return errors.Join(errs...)
}

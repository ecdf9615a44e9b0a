package shm

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/link"
)

const (
	// alwaysPolled is how many rings cost less to look at than one system call.
	alwaysPolled = 16
	// sweepLooks is how many looks at rings pass between sweeps. One that stays
	// unused from one sweep to the next dozes, so the more there are, the sooner.
	sweepLooks = 8192
)

// switchboard gives each connection a doorbell of its own: its socket. Whoever
// holds the link's one eventfd could swallow the other peers' wake-ups. Since a
// socket also tells who rang, Poll can leave idle rings alone.
type switchboard struct {
	epoll  int
	events [32]unix.EpollEvent
	lines  map[int32]*conn // by socket
	dozing int
	looks  int // since the last sweep
}

// line is a connection's state on the switchboard.
type line struct {
	dozing bool   // started and armed, but not among the polled
	frames uint32 // in both directions, at the last sweep
}

// OpenForStrangers returns a link for many peers that are not trusted, and that
// open theirs the same way. Each shares only its rings and a socket with us.
func OpenForStrangers(host link.Host) (link.Link, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("shm: epoll_create1", err)
	}
	return open(host, fd, &switchboard{epoll: fd, lines: map[int32]*conn{}})
}

// sharedBells returns the doorbell that every peer gets, if there is one.
func (l *shmLink) sharedBells() []*os.File {
	if l.strangers != nil {
		return nil
	}
	return []*os.File{l.bell}
}

func (b *switchboard) connect(c *conn) error {
	err := unix.EpollCtl(b.epoll, unix.EPOLL_CTL_ADD, c.files, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(c.files)})
	if err == nil {
		b.lines[int32(c.files)] = c
	}
	return os.NewSyscallError("shm: epoll_ctl", err)
}

func (b *switchboard) disconnect(c *conn) {
	b.rouse(c)
	delete(b.lines, int32(c.files))
	_ = unix.EpollCtl(b.epoll, unix.EPOLL_CTL_DEL, c.files, nil) // fails only if done before
}

// ring never blocks, whatever the peer does to the socket. A full one has rung already.
func (*switchboard) ring(c *conn) {
	_ = unix.Send(c.files, []byte{0}, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// answer takes a batch of calls, and reports whether there were any.
func (b *switchboard) answer() bool {
	n, _ := unix.EpollWait(b.epoll, b.events[:], 0)
	for _, event := range b.events[:max(n, 0)] {
		c := b.lines[event.Fd]
		b.rouse(c)
		var call [1]byte
		if n, _, err := unix.Recvfrom(c.files, call[:], unix.MSG_DONTWAIT); n <= 0 && !errors.Is(err, unix.EAGAIN) {
			b.disconnect(c) // or the hang-up would be reported for ever
		}
	}
	return n != 0
}

// rouse has c polled again.
func (b *switchboard) rouse(c *conn) {
	if c.dozing {
		c.dozing = false
		b.dozing--
		c.link.polled = append(c.link.polled, c)
	}
}

// tend starts each Poll. It rouses the rings that were rung, and now and then
// lets the idle ones doze.
func (b *switchboard) tend(l *shmLink) {
	if b.looks += len(l.polled); b.looks >= sweepLooks && len(l.polled) > alwaysPolled {
		b.looks, l.polled = 0, slices.DeleteFunc(l.polled, b.doze)
	}
	if b.dozing > 0 {
		b.answer()
	}
}

func (b *switchboard) doze(c *conn) bool {
	before := c.frames
	c.frames = c.in.next.slots + c.out.next.slots
	if c.dozing = c.frames == before && c.wanted == 0 && c.arm(); c.dozing {
		b.dozing++
	}
	return c.dozing
}

package tcp

import (
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/link"
)

// phase is where a connection is in its life. It only moves forward.
type phase uint8

const (
	unstarted phase = iota
	open
	failed    // the sink has been told
	flushing  // shut down, with part of a frame still to give the kernel
	lingering // Closed for the engine, while the kernel delivers
	released
)

// What epoll reports for a socket.
const (
	muted    = unix.EPOLLONESHOT // a hang-up cannot be masked, but then comes only once
	readable = unix.EPOLLIN
	either   = unix.EPOLLIN | unix.EPOLLOUT
	changes  = either | unix.EPOLLET
)

// conn is the [link.Conn], [link.Carrier] and [link.Mover].
type conn struct {
	link  *tcpLink
	fd    int
	path  string
	phase phase
	sink  link.Sink
	inbox
	outbox
	writer
}

func (c *conn) Traits() link.Traits { return link.Traits{MaxFrame: maxFrame, Solo: 1, Path: c.path} }

func (c *conn) Start(sink link.Sink) {
	if c.phase == unstarted {
		c.sink, c.phase = sink, open
		c.listenFor(readable)
	}
}

// listenFor changes a registration, which allocates nothing and so cannot fail.
func (c *conn) listenFor(events uint32) {
	_ = unix.EpollCtl(c.link.epoll, unix.EPOLL_CTL_MOD, c.fd, &unix.EpollEvent{Events: events, Fd: int32(c.fd)})
}

// serve acts on what epoll reported.
func (c *conn) serve(events uint32) {
	switch c.phase {
	case open:
		if c.sending() && events&unix.EPOLLOUT != 0 {
			c.resume()
		}
		if events != unix.EPOLLOUT {
			c.receive()
		}
	case flushing:
		if !c.discardInput() {
			c.Cut()
		} else if c.flush() {
			c.linger()
		}
	case lingering:
		if !c.discardInput() || unacknowledged(c.fd) == 0 {
			_ = c.release() // there is no one to tell, and nothing to retry
		}
	}
}

// fail runs inside Poll.
func (c *conn) fail(err error) {
	c.phase = failed
	c.listenFor(muted)
	c.sink.Failed(err)
}

func (c *conn) Shutdown() {
	if c.phase < flushing && (c.phase != open || c.sendErr != nil) {
		c.Cut()
	}
	if c.phase != open {
		return
	}
	c.phase = flushing
	if len(c.unsent) > 0 {
		widen(c.fd)
	}
	if c.flush() {
		c.linger()
	}
}

// linger keeps the socket until the peer's kernel has everything. A closed socket
// answers input with a reset, and throws away what it had yet to deliver.
func (c *conn) linger() {
	c.phase = lingering
	c.returnBuffers()
	_ = unix.Shutdown(c.fd, unix.SHUT_WR) // fails only if the peer has gone, which serve sees
	c.listenFor(changes)
	c.link.board.Closed(c.sink)
}

func (c *conn) Cut() {
	if c.phase < lingering {
		_ = c.release() // there is no one to tell, and nothing to retry
		c.link.board.Closed(c.sink)
	}
}

func (c *conn) release() error {
	c.returnBuffers()
	c.discardInput() // unread input would turn the close into a reset
	c.phase = released
	delete(c.link.conns, c.fd)
	c.link.noteLone()
	// Closing is not enough while a child between fork and exec shares the socket.
	_ = unix.EpollCtl(c.link.epoll, unix.EPOLL_CTL_DEL, c.fd, nil)
	return unix.Close(c.fd)
}

func (c *conn) returnBuffers() {
	c.link.inboxes.put(&c.in)
	c.link.outboxes.put(&c.out)
	c.unsent, c.writer = nil, writer{}
}

package tcp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// A frame on the wire is its length, little-endian, and then its bytes.
	prefixSize = 4
	maxFrame   = 128<<10 + 64

	// frameOffset aligns the frame in an outbox, which makes copying to it faster.
	frameOffset = 48
	outboxSize  = frameOffset + maxFrame

	// Frames start only in the first readAhead bytes of an inbox, so the last
	// always fits and nothing is ever moved.
	readAhead = 64 << 10
	inboxSize = readAhead + prefixSize + maxFrame
)

var errHungUp = fmt.Errorf("tcp: the peer closed the connection: %w", io.EOF)

// outbox is the one frame that is reserved, or that the kernel took only part of.
type outbox struct {
	out     []byte
	unsent  []byte // lies in out
	refused bool   // the last Reserve
	// sendErr is reported once the frames that arrived have been delivered.
	sendErr error
}

func (c *conn) Reserve(int) []byte {
	if c.refused = len(c.unsent) > 0; c.refused || c.phase != open || c.sendErr != nil {
		return nil
	}
	if c.out == nil {
		c.out = c.link.outboxes.get()
	}
	return c.out[frameOffset:]
}

func (c *conn) Commit(n int) { c.send(c.framed(n)) }

// LeastCarried is where a copy starts to cost more than a system call of its own.
func (*conn) LeastCarried() int { return 64 << 10 }

// CommitWith copies only what the kernel does not take at once.
func (c *conn) CommitWith(n int, tail []byte) {
	whole := c.framed(n + len(tail))
	head := whole[:prefixSize+n]
	sent, errno := gather(c.fd, head, tail)
	if errno != 0 && errno != unix.EAGAIN {
		c.stopSending(errno)
		return
	}
	at := max(sent, len(head))
	copy(whole[at:], tail[at-len(head):])
	c.send(whole[sent:])
}

// framed returns the first n bytes of the reservation, behind their prefix.
func (c *conn) framed(n int) []byte {
	whole := c.out[frameOffset-prefixSize : frameOffset+n]
	binary.LittleEndian.PutUint32(whole, uint32(n))
	return whole
}

func (c *conn) send(unsent []byte) {
	c.unsent = unsent
	if !c.flush() {
		c.listenFor(either)
	}
}

// flush reports whether nothing is left to send.
func (c *conn) flush() bool {
	for len(c.unsent) > 0 {
		n, errno := transfer(unix.SYS_SENDTO, c.fd, c.unsent, unix.MSG_NOSIGNAL)
		if errno == unix.EAGAIN {
			return false
		}
		c.unsent = c.unsent[n:]
		if errno != 0 {
			c.stopSending(errno)
		}
	}
	c.unsent = nil
	c.link.outboxes.put(&c.out)
	return true
}

func (c *conn) stopSending(errno unix.Errno) {
	c.sendErr, c.unsent = os.NewSyscallError("tcp: send", errno), nil
	_ = unix.Shutdown(c.fd, unix.SHUT_RDWR) // so that receive comes to an end
}

// resume continues a frame now that the kernel has room.
func (c *conn) resume() {
	if !c.flush() {
		return
	}
	c.listenFor(readable)
	if c.refused {
		c.link.roomCame = true
		c.link.board.Rouse()
	}
}

// inbox holds what has been read but not delivered, in[head:tail].
type inbox struct {
	in         []byte
	head, tail int
}

// due returns where the frame at head ends, or its prefix if that is incomplete.
func (b *inbox) due() (int, error) {
	if b.tail-b.head < prefixSize {
		return b.head + prefixSize, nil
	}
	size := binary.LittleEndian.Uint32(b.in[b.head:])
	if size == 0 || size > maxFrame {
		return 0, fmt.Errorf("tcp: the peer sent a frame of %d bytes, outside 1 to %d", size, maxFrame)
	}
	return b.head + prefixSize + int(size), nil
}

// receive reads, and delivers the frames that are whole. It reports whether there
// was anything to read.
func (c *conn) receive() bool {
	if c.in == nil {
		c.in = c.link.inboxes.get()
	}
	before := c.tail
	err := c.fill()
	if err != nil {
		c.fail(errors.Join(c.sendErr, err))
	}
	busy := err != nil || c.tail > before
	if c.head == c.tail {
		c.link.inboxes.put(&c.in)
		c.head, c.tail = 0, 0
	}
	return busy
}

// fill reads once, or as often as it takes to finish a frame that passes readAhead.
func (c *conn) fill() error {
	due, err := c.due()
	for more := true; more && err == nil; {
		limit := max(due, readAhead)
		n, errno := transfer(unix.SYS_RECVFROM, c.fd, c.in[c.tail:limit], 0)
		switch {
		case errno == unix.EAGAIN:
			return nil
		case errno != 0:
			return os.NewSyscallError("tcp: recv", errno)
		case n == 0:
			return errHungUp
		}
		c.tail += n
		for due, err = c.due(); err == nil && due <= c.tail; due, err = c.due() {
			c.sink.Frame(c.in[c.head+prefixSize : due : due])
			c.head = due
		}
		more = c.tail == limit && c.head < c.tail
	}
	return err
}

// discardInput drops what has arrived, and reports whether more may come.
func (c *conn) discardInput() bool {
	const rounds = 64 // more than a receive buffer, but an end to a flood
	buf := c.link.inboxes.get()
	defer c.link.inboxes.put(&buf)
	for range rounds {
		if n, errno := transfer(unix.SYS_RECVFROM, c.fd, buf, unix.MSG_TRUNC); n == 0 {
			return errno == unix.EAGAIN
		}
	}
	return true
}

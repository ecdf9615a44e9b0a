package tcp

import (
	"encoding/binary"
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
)

// outbox is the one frame that is reserved, or that the kernel took only part of.
type outbox struct {
	out     []byte
	unsent  []byte // lies in out
	refused bool   // the last Reserve
	// sendErr is reported once the frames that arrived have been delivered.
	sendErr error
}

func (c *conn) Reserve(int) []byte {
	if c.refused = len(c.unsent) > 0 || c.pieceLeft > 0; c.refused || c.phase != open || c.sendErr != nil {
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
		c.stopSending(sendError(errno))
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
			c.stopSending(sendError(errno))
		}
	}
	c.unsent = nil
	c.link.outboxes.put(&c.out)
	return true
}

func sendError(errno unix.Errno) error { return os.NewSyscallError("tcp: send", errno) }

func (c *conn) stopSending(cause error) {
	c.sendErr, c.unsent, c.writer = cause, nil, writer{}
	_ = unix.Shutdown(c.fd, unix.SHUT_RDWR) // so that receive comes to an end
}

// sending reports whether anything waits for room in the kernel.
func (c *conn) sending() bool { return len(c.unsent) > 0 || c.writes.Len() > 0 }

// resume goes on now that the kernel has room. It sends one piece at most, so that
// frames and pieces take turns.
func (c *conn) resume() {
	if !c.flush() || !c.sendPiece() {
		return
	}
	if !c.sending() {
		c.listenFor(readable)
	}
	if c.refused {
		c.link.roomCame = true
		c.link.board.Rouse()
	}
}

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
	// Frames start only in the first readAhead bytes of an inbox, so the last
	// always fits and nothing is ever moved.
	readAhead = 64 << 10
	inboxSize = readAhead + prefixSize + maxFrame
)

var errHungUp = fmt.Errorf("tcp: the peer closed the connection: %w", io.EOF)

// inbox holds what has been read but not delivered, in[head:tail]. That is
// nothing while a piece is arriving.
type inbox struct {
	in         []byte
	head, tail int
	arriving   arrival
}

// due returns where the frame or the piece's head that starts at head ends, or
// its prefix if that is incomplete.
func (b *inbox) due() (end int, piece bool, err error) {
	if b.tail-b.head < prefixSize {
		return b.head + prefixSize, false, nil
	}
	switch size := binary.LittleEndian.Uint32(b.in[b.head:]); {
	case size > pieceBit && size <= pieceBit|maxPiece:
		return b.head + pieceHeadSize, true, nil
	case size == 0 || size > maxFrame:
		return 0, false, fmt.Errorf("tcp: the peer sent a frame of %d bytes, outside 1 to %d", size, maxFrame)
	default:
		return b.head + prefixSize + int(size), false, nil
	}
}

// receive reads, and delivers the frames that are whole. It reports whether there
// was anything to read.
func (c *conn) receive() bool {
	var busy bool
	var err error
	if c.arriving.left > 0 {
		busy, err = c.readPiece()
	} else {
		busy, err = c.readFrames()
	}
	if err != nil {
		c.fail(errors.Join(c.sendErr, err))
	}
	return busy || err != nil
}

// read returns 0 if nothing has arrived.
func (c *conn) read(into []byte) (int, error) {
	n, errno := transfer(unix.SYS_RECVFROM, c.fd, into, 0)
	switch {
	case errno == unix.EAGAIN:
		return 0, nil
	case errno != 0:
		return 0, os.NewSyscallError("tcp: recv", errno)
	case n == 0:
		return 0, errHungUp
	}
	return n, nil
}

func (c *conn) readPiece() (busy bool, err error) {
	into, err := c.landing()
	if err != nil {
		return false, err
	}
	n, err := c.read(into)
	if n > 0 {
		c.landed(n)
	}
	return n > 0, err
}

func (c *conn) readFrames() (busy bool, err error) {
	if c.in == nil {
		c.in = c.link.inboxes.get()
	}
	before := c.tail
	err = c.fill()
	busy = c.tail > before
	if c.head == c.tail {
		c.link.inboxes.put(&c.in)
		c.head, c.tail = 0, 0
	}
	return busy, err
}

// fill reads once, or as often as it takes to finish a frame that passes readAhead.
func (c *conn) fill() error {
	for {
		due, _, _ := c.due() // deliver has seen that it is valid
		limit := max(due, readAhead)
		n, err := c.read(c.in[c.tail:limit])
		if n == 0 {
			return err
		}
		c.tail += n
		if err := c.deliver(); err != nil || c.tail < limit || c.head == c.tail {
			return err
		}
	}
}

// deliver passes on the frames that are whole, and what has come of any pieces.
func (c *conn) deliver() error {
	for {
		due, piece, err := c.due()
		if err != nil || due > c.tail {
			return err
		}
		start := c.head
		if c.head = due; !piece {
			c.sink.Frame(c.in[start+prefixSize : due : due])
			continue
		}
		c.arriving = parsePieceHead(c.in[start:due])
		into, err := c.landing()
		if err != nil {
			return err
		}
		n := copy(into, c.in[due:c.tail])
		c.head += n
		c.landed(n)
	}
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

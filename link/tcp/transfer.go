package tcp

// A Write goes as pieces between the frames. The kernel takes each from the
// sender's buffer and puts it in the receiver's, so neither end copies it.

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/link"
)

const (
	// A piece on the wire is a prefix with pieceBit set beside its length, the ID
	// (4 bytes) and the offset (8) of its key, and then its bytes.
	pieceBit      = 1 << 31
	pieceHeadSize = prefixSize + 12
	// maxPiece bounds what a frame waits behind, and how long a Poll holds the lock.
	maxPiece = 512 << 10
)

var errBadKey = errors.New("tcp: the peer sent data for memory that was not offered to it")

// source is the region of every Source, which needs no preparing and has no key.
type source struct{}

func (source) Key() (link.Key, bool) { return link.Key{}, false }
func (source) Release()              {}

type targetID uint32

// target is the region of a Target.
type target struct {
	conn *conn
	id   targetID
	buf  []byte
}

func (t *target) Key() (link.Key, bool) { return link.Key{ID: uint32(t.id)}, true }

func (t *target) Release() {
	l := t.conn.link
	delete(l.targets, t.id)
	*t, l.spareTargets = target{}, append(l.spareTargets, t)
}

func (c *conn) Prepare(buf []byte, role link.Role) link.Region {
	if role == link.Source {
		return source{}
	}
	l := c.link
	var t *target
	if last := len(l.spareTargets) - 1; last >= 0 {
		t, l.spareTargets = l.spareTargets[last], l.spareTargets[:last]
	} else {
		t = new(target)
	}
	for l.lastTarget++; l.targets[l.lastTarget] != nil; {
		l.lastTarget++
	}
	*t = target{c, l.lastTarget, buf}
	l.targets[t.id] = t
	return t
}

// Read is reached only if the peer made up a key, since no Source has one.
func (c *conn) Read(link.Region, []byte, link.Key, link.Token) { c.stopSending(errBadKey) }

// writer holds the writes that the kernel has yet to take.
type writer struct {
	writes fifo.Queue[write]
	// What is left of the first one's current piece. The head goes first.
	headLeft, pieceLeft int
	pieceHead           [pieceHeadSize]byte
}

// write is what remains of a transfer.
type write struct {
	part  []byte
	to    link.Key
	token link.Token
}

func (c *conn) Write(_ link.Region, part []byte, to link.Key, t link.Token) {
	if c.phase != open || c.sendErr != nil {
		return
	}
	if c.writes.Push(write{part, to, t}); c.writes.Len() == 1 {
		c.listenFor(either)
	}
}

// sendPiece starts a piece or goes on with one, and reports whether a frame could follow.
func (c *conn) sendPiece() bool {
	if c.writes.Len() == 0 {
		return true
	}
	w := c.writes.At(0)
	if c.pieceLeft == 0 {
		c.headLeft, c.pieceLeft = pieceHeadSize, min(len(w.part), maxPiece)
		putPieceHead(c.pieceHead[:], c.pieceLeft, w.to)
	}
	n, errno := gather(c.fd, c.pieceHead[pieceHeadSize-c.headLeft:], w.part[:c.pieceLeft])
	if errno != 0 {
		if errno != unix.EAGAIN {
			c.stopSending(sendError(errno))
		}
		return false
	}
	n, c.headLeft = max(n-c.headLeft, 0), max(c.headLeft-n, 0)
	w.part, w.to.Addr, c.pieceLeft = w.part[n:], w.to.Addr+uint64(n), c.pieceLeft-n
	if len(w.part) == 0 {
		c.sink.Moved(c.writes.Pop().token)
	} else {
		c.sink.Moving()
	}
	return c.pieceLeft == 0
}

func putPieceHead(head []byte, size int, to link.Key) {
	binary.LittleEndian.PutUint32(head, pieceBit|uint32(size))
	binary.LittleEndian.PutUint32(head[prefixSize:], to.ID)
	binary.LittleEndian.PutUint64(head[prefixSize+4:], to.Addr)
}

// arrival is what has yet to come of a piece.
type arrival struct {
	to   link.Key
	left int
}

func parsePieceHead(head []byte) arrival {
	return arrival{
		to:   link.Key{ID: binary.LittleEndian.Uint32(head[prefixSize:]), Addr: binary.LittleEndian.Uint64(head[prefixSize+4:])},
		left: int(binary.LittleEndian.Uint32(head) &^ pieceBit),
	}
}

// landing returns where the rest of the arriving piece belongs. It is looked up
// for each read, since a faulty peer can get a target released in mid-piece.
func (c *conn) landing() ([]byte, error) {
	a := c.arriving
	t := c.link.targets[targetID(a.to.ID)]
	if t == nil || t.conn != c || a.to.Addr > uint64(len(t.buf)) || a.left > len(t.buf[a.to.Addr:]) {
		return nil, errBadKey
	}
	return t.buf[a.to.Addr:][:a.left], nil
}

func (c *conn) landed(n int) {
	c.arriving.to.Addr += uint64(n)
	c.arriving.left -= n
	c.sink.Moving()
}

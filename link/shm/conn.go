package shm

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/bulk"
	"github.com/ibex-rdma/ibex/link"
)

const (
	// Small reservations are served from private memory. The engine fills them a
	// record at a time, with a barrier after each, and in the ring every such
	// barrier would wait for a cache line that the peer holds.
	stageSize = 2048
	stageUpTo = stageSize / 4

	// solo is where a line for each message starts to cost more than packing.
	solo = 8

	// One Poll takes at most this much from a connection.
	batchFrames = 32
	batchBytes  = 128 << 10
)

// conn is one end of a pair of rings.
type conn struct {
	in   consumer
	out  producer
	sink link.Sink
	// chores says that Poll has more to do here than look at the ring.
	chores bool
	staged bool  // the open reservation is stage
	ended  bool  // by Shutdown or Cut
	wanted int   // the room that the last Reserve lacked, or zero
	err    error // why the connection is broken
	reader
	line
	// Short copies cost more for each byte, so they are judged apart.
	toRing, shortToRing, toProgram bulk.Copier

	link      *shmLink
	mapping   []byte
	peerBell  int
	files     int        // a socket that carries the descriptors of shared memory
	withdrawn []memoryID // to be announced to the peer
	stage     [stageSize]byte
}

func (c *conn) Traits() link.Traits {
	return link.Traits{MaxFrame: maxFrame, Solo: solo, Path: "shared memory"}
}

func (c *conn) Start(sink link.Sink) {
	if c.ended {
		return
	}
	c.sink = sink
	c.link.polled = append(c.link.polled, c)
	c.link.board.Rouse()
}

func (c *conn) Reserve(n int) []byte {
	if c.ended || c.err != nil {
		return nil
	}
	if c.dozing {
		c.link.strangers.rouse(c)
	}
	if c.staged = n <= stageUpTo; c.staged {
		n = stageSize
	}
	if !c.out.fits(n) && !c.makeRoom(n) {
		c.wanted = n
		c.link.board.Rouse()
		return nil
	}
	c.wanted = 0
	if c.staged {
		return c.stage[:]
	}
	return c.out.room(c.out.next, n)
}

// makeRoom catches up with the consumer, and reports whether size bytes then fit.
func (c *conn) makeRoom(size int) bool {
	if err := c.out.refresh(); err != nil {
		c.fail(err)
		return false
	}
	return c.out.fits(size)
}

func (*conn) LeastCarried() int { return bulk.MinStreamed }

func (c *conn) CommitWith(n int, tail []byte) {
	frame := c.stage[:]
	if !c.staged {
		frame = c.out.room(c.out.next, max(n+len(tail), inlineSize+1))
	}
	if len(tail) < maxFrame/4 {
		c.shortToRing.ToPeer(frame[n:], tail)
	} else {
		c.toRing.ToPeer(frame[n:], tail)
	}
	c.Commit(n + len(tail))
}

func (c *conn) Commit(n int) {
	switch {
	case c.staged:
		copy(c.out.room(c.out.next, n), c.stage[:n])
	case n <= inlineSize:
		copy(c.out.room(c.out.next, n), c.out.room(c.out.next, inlineSize+1))
	}
	if c.out.publish(n) {
		c.ringBell()
	}
}

// ringBell adds to a counter that is never read: every write is a new edge.
func (c *conn) ringBell() {
	if b := c.link.strangers; b != nil {
		b.ring(c)
		return
	}
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(c.peerBell, one[:])
}

// receive delivers up to limit frames, stopping early after budget bytes.
func (c *conn) receive(limit, budget int) {
	for ; limit > 0 && budget > 0 && !c.in.empty(); limit-- {
		size, err := c.in.size()
		if size == 0 && c.link.strangers != nil { // who have no memory to withdraw
			err = errCorrupt
		}
		if err != nil {
			c.fail(err)
			return
		}
		if size > 0 {
			c.sink.Frame(c.in.room(c.in.next, size))
		} else {
			c.unmapWithdrawn(memoryID(binary.NativeEndian.Uint32(c.in.room(c.in.next, 4))))
		}
		if c.in.release(size) {
			c.ringBell()
		}
		budget -= size
	}
}

// fail breaks the connection. Poll tells the sink.
func (c *conn) fail(err error) {
	if c.err == nil {
		c.err = err
		c.addChore()
	}
}

func (c *conn) addChore() {
	c.chores = true
	c.link.board.Rouse()
}

// doChores reports whether it achieved anything.
func (c *conn) doChores() bool {
	busy := c.announceWithdrawn()
	busy = c.copySlice() || busy
	if c.err != nil {
		c.receive(slotCount, slotCount*maxFrame)
		c.sink.Failed(c.err)
		c.link.stopPolling(c)
		return true
	}
	c.chores = len(c.withdrawn) > 0 || c.reading()
	return busy
}

// arm asks the peer for a wake-up, and returns false if none need come.
func (c *conn) arm() bool {
	if c.err != nil || c.reading() {
		return false
	}
	if c.wanted > 0 || len(c.withdrawn) > 0 {
		c.out.wantsRoom.raise()
		if c.makeRoom(c.wanted) || c.err != nil {
			c.wanted = 0 // said once, in case the engine no longer wants it
			return false
		}
	}
	c.in.wantsFrame.raise()
	return c.in.empty()
}

// Shutdown has nothing to wait for: the peer's mapping keeps committed frames.
func (c *conn) Shutdown() { c.Cut() }

func (c *conn) Cut() {
	if c.ended {
		return
	}
	if b := c.link.strangers; b != nil {
		b.disconnect(c)
	}
	c.link.stopPolling(c)
	delete(c.link.conns, c)
	for _, m := range c.link.memories {
		m.sharedWith = slices.DeleteFunc(m.sharedWith, func(other *conn) bool { return other == c })
	}
	_ = c.release() // there is no one to tell, and nothing to retry
	c.link.board.Closed(c.sink)
}

// release ends the connection and frees whatever it has acquired.
func (c *conn) release() error {
	c.ended = true
	var errs []error
	if c.mapping != nil {
		// A swap, unlike a store, also comes before the caller's later writes.
		c.out.producerEnd.Swap(1)
		errs = append(errs, unix.Munmap(c.mapping))
	}
	for _, mem := range c.mapped {
		errs = append(errs, unix.Munmap(mem))
	}
	for _, fd := range []int{c.peerBell, c.files} {
		if fd >= 0 {
			errs = append(errs, unix.Close(fd))
		}
	}
	c.mapping, c.in.ring, c.out.ring, c.reader = nil, nil, nil, reader{}
	return errors.Join(errs...)
}

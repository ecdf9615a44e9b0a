package shm

import (
	"errors"
	"sync/atomic"
	"unsafe"
)

const (
	lineSize = 64
	pageSize = 4096

	slotCount  = 256
	inlineSize = 2*lineSize - 8
	bulkSize   = 512 << 10
	maxFrame   = 32<<10 + lineSize

	// bulkSkew is where in a cache line a bulk frame starts. It puts what follows
	// the engine's 16-byte header on a line boundary.
	bulkSkew = lineSize - 16

	// The consumer publishes its position once it has used this much of either
	// resource. A producer that is refused has filled far more, so it is always told.
	publishSlots = slotCount / 4
	publishBulk  = bulkSize / 16
	// It wakes the producer more rarely, so that one wake-up is worth many frames.
	wakeSlots = slotCount / 2
	wakeBulk  = bulkSize / 2
)

var errCorrupt = errors.New("shm: the ring shared with the peer is corrupt")

// ring is the shared memory of one direction. Each frame takes the next slot, and
// if it does not fit there, the next stretch of bulk as well. Slots are apart
// from bulk so that an old payload can never be mistaken for a header.
//
// The peer can write any of it at any time, so nothing read here is trusted.
type ring struct {
	signals
	_     [pageSize - unsafe.Sizeof(signals{})]byte
	slots [slotCount]slot
	bulk  [bulkSize]byte
}

// signals are two lines apart, because processors fetch lines in pairs.
type signals struct {
	consumed    word // the consumer's position, packed
	wantsFrame  word // the consumer is armed
	wantsRoom   word // the producer is armed
	producerEnd word // the producer has shut down or cut
}

type word struct {
	atomic.Uint64
	_ [2*lineSize - 8]byte
}

// raise is followed by a look at what is awaited, and the peer calls take after
// providing that. So either the look or take succeeds.
func (w *word) raise() {
	if w.Load() == 0 {
		w.Store(1)
	}
}

func (w *word) take() bool { return w.Load() != 0 && w.Swap(0) != 0 }

// slot is a pair of cache lines, which processors fetch together. The consumer polls
// its header, which holds the number of times that it has been written, above the
// size of the frame. Size zero marks a withdrawal, whose memory id is in the body.
type slot struct {
	header atomic.Uint64
	body   [inlineSize]byte
}

// position counts the slots and bulk bytes used so far. Both wrap. Each end
// derives a frame's place from the sizes before it, so no offset is ever shared.
type position struct{ slots, bulk uint32 }

func (p position) pack() uint64 { return uint64(p.slots)<<32 | uint64(p.bulk) }
func unpack(v uint64) position  { return position{uint32(v >> 32), uint32(v)} }

// past reports whether p is beyond q by that many slots, or that much bulk.
func (p position) past(q position, slots, bulk uint32) bool {
	return p.slots-q.slots >= slots || p.bulk-q.bulk >= bulk
}

const lapMask = 1<<32/slotCount - 1

// oldLap is what the next slot's header says until it is written, and newLap after.
func (p position) oldLap() uint32 { return p.slots / slotCount }
func (p position) newLap() uint32 { return (p.oldLap() + 1) & lapMask }

// bulkStart is the offset of the next bulk frame. Its place does not depend on
// its size, which the producer does not know until it commits.
func (p position) bulkStart() uint32 { return p.bulk%bulkSize + bulkSkew }

// after returns the position that follows a frame of size bytes.
func (p position) after(size int) position {
	p.slots++
	if size > inlineSize {
		p.bulk += uint32(bulkSkew+size+lineSize-1) &^ (lineSize - 1)
		if left := -p.bulk % bulkSize; left < bulkSkew+maxFrame {
			p.bulk += left
		}
	}
	return p
}

// producer is the private state of the end that writes a ring.
type producer struct {
	*ring
	next position
	seen position // the consumer's, when last read
}

// fits reports whether a frame is known to fit, without touching shared memory.
func (p *producer) fits(size int) bool { return within(p.next.after(size), p.seen) }

func within(ahead, behind position) bool {
	return ahead.slots-behind.slots <= slotCount && ahead.bulk-behind.bulk <= bulkSize
}

// refresh reads the consumer's position.
func (p *producer) refresh() error {
	seen := unpack(p.consumed.Load())
	if !within(p.next, seen) {
		return errCorrupt
	}
	p.seen = seen
	return nil
}

// room returns the place of the next frame.
func (r *ring) room(at position, size int) []byte {
	if size <= inlineSize {
		return r.slots[at.slots%slotCount].body[:size:size]
	}
	return r.bulk[at.bulkStart():][:size:size]
}

// publish hands over the next frame, and reports whether to wake the consumer.
func (p *producer) publish(size int) bool {
	at := p.next
	p.next = at.after(size)
	p.slots[at.slots%slotCount].header.Store(uint64(at.newLap())<<32 | uint64(size))
	return p.wantsFrame.take()
}

// consumer is the private state of the end that reads a ring.
type consumer struct {
	*ring
	next position
	told position // as last published
	woke position // at the last look for a producer to wake
}

func (c *consumer) header() uint64 { return c.slots[c.next.slots%slotCount].header.Load() }

func (c *consumer) empty() bool { return uint32(c.header()>>32) == c.next.oldLap() }

// size returns the size of the next frame of a ring that is not empty.
func (c *consumer) size() (int, error) {
	header := c.header()
	if uint32(header>>32) != c.next.newLap() || uint32(header) > maxFrame {
		return 0, errCorrupt
	}
	return int(uint32(header)), nil
}

// release gives up the next frame, and reports whether to wake the producer.
func (c *consumer) release(size int) bool {
	c.next = c.next.after(size)
	if !c.next.past(c.told, publishSlots, publishBulk) {
		return false
	}
	c.told = c.next
	c.consumed.Store(c.next.pack())
	if !c.next.past(c.woke, wakeSlots, wakeBulk) {
		return false
	}
	c.woke = c.next
	return c.wantsRoom.take()
}

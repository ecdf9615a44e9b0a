package perftest

import (
	"encoding/binary"
	"fmt"

	"github.com/ibex-rdma/ibex/verbs"
)

// pattern is the content of one message: a run of words that differs from that
// of any other message, lane or run, and from itself at any other offset.
type pattern uint64

const patternStep = 0x9e3779b97f4a7c15

func (e *end) pattern(l *lane, message int) pattern {
	return pattern((e.Seed ^ uint64(l.index)<<48 + uint64(message) + 1) * 0xd1342543de82ef95)
}

func (p pattern) word(offset int) uint64 { return uint64(p) + uint64(offset/8)*patternStep }

func (p pattern) byteAt(offset int) byte { return byte(p.word(offset) >> (offset % 8 * 8)) }

func (p pattern) fill(buf []byte) {
	at := 0
	for ; at+8 <= len(buf); at += 8 {
		binary.LittleEndian.PutUint64(buf[at:], p.word(at))
	}
	for ; at < len(buf); at++ {
		buf[at] = p.byteAt(at)
	}
}

// firstWrong returns the offset of the first byte that differs, or -1.
func (p pattern) firstWrong(buf []byte) int {
	at := 0
	for at+8 <= len(buf) && binary.LittleEndian.Uint64(buf[at:]) == p.word(at) {
		at += 8
	}
	for ; at < len(buf); at++ {
		if buf[at] != p.byteAt(at) {
			return at
		}
	}
	return -1
}

// expected returns what a message should hold once it has arrived.
func (e *end) expected(l *lane, message int) pattern {
	switch e.Test.Verb {
	case Read:
		return e.pattern(l, message%e.memory.receives.slots)
	case Atomic: // each adds one to the same word
		return e.pattern(l, 0) + pattern(message)
	default:
		return e.pattern(l, message)
	}
}

// stock fills the memory that the peer will fetch from.
func (e *end) stock(l *lane) {
	if e.Verify && e.Test.Verb.fetches() {
		for slot := range e.memory.receives.slots {
			e.pattern(l, slot).fill(l.in.bytes[e.memory.receives.offset(slot):][:e.Size])
		}
	}
}

// verify checks what a completion brought, before the lane counts it.
func (e *end) verify(l *lane, c *verbs.Completion) error {
	if c.ID&idReceive != 0 {
		if int(c.Bytes) != e.size {
			return fmt.Errorf("--verify: message %d on %s has %d bytes, and should have %d", l.received, l.qp, c.Bytes, e.size)
		}
		return e.check(l, l.in, l.received)
	}
	for message := l.completed; message < int(c.ID&idCountMask) && e.Test.Verb.fetches(); message++ {
		if err := e.check(l, l.out, message); err != nil {
			return err
		}
	}
	return nil
}

// check compares every byte of a message with what it should be.
func (e *end) check(l *lane, in area, message int) error {
	got, want := in.bytes[e.memory.messages.offset(message):][:e.size], e.expected(l, message)
	if at := want.firstWrong(got); at >= 0 {
		return fmt.Errorf("--verify: byte %d of %d in message %d on %s is %#02x, and should be %#02x",
			at, e.size, message, l.qp, got[at], want.byteAt(at))
	}
	clear(got) // so that a later message which never lands cannot pass
	return nil
}

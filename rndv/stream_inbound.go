package rndv

import (
	"errors"
	"fmt"
	"sync"

	"github.com/ibex-rdma/ibex/internal/wire"
)

const (
	// streamWindow is the credit for a stream's unread bytes. It is part of the protocol.
	streamWindow = 1 << 20
	// streamRefund is how much credit goes back at a time.
	streamRefund = streamWindow / 4
	// maxStreamNotes is the bytes of a whole window's refunds and the end mark. More
	// can wait only if the peer spends credit that we have not sent.
	maxStreamNotes = (streamWindow/streamRefund + 1) * wire.HeaderSize
)

// streamInbound is where a stream's arriving bytes go.
type streamInbound struct {
	into   []byte // what is left of a waiting Read's buffer
	unread byteQueue
}

// handle takes the place of peer.handle, and admits only what a stream sends.
func (s *Stream) handle(h wire.Header, body []byte) error {
	p := s.channel.peer
	switch {
	case h.Kind == wire.Credit && h.Word <= uint64(streamWindow-p.credit):
		p.credit += int(h.Word)
		s.engine.wakeAll(&s.writing.waiters)
		return nil
	case h.Kind == wire.Credit:
		return errors.New("more credit came back than was spent")
	case h.Kind != wire.Eager || h.Channel != s.channel.id || h.Word > streamEnd:
		return fmt.Errorf("a record of kind %d has no place in a stream", h.Kind)
	case s.reading.ended:
		return errors.New("data after the end of the stream")
	case h.Word == streamEnd:
		s.reading.ended = true
	case p.stored+eagerCost(len(body)) > streamWindow || len(p.notes)-p.notesSent > maxStreamNotes:
		return fmt.Errorf("data beyond the window of %d bytes", streamWindow)
	default:
		s.arrive(body)
	}
	s.engine.wakeAll(&s.reading.waiters)
	return nil
}

func (s *Stream) arrive(data []byte) {
	p := s.channel.peer
	p.stored += eagerCost(len(data))
	p.stats.MessagesReceived++
	p.stats.BytesReceived += uint64(len(data))
	if s.closed {
		return
	}
	n := copy(s.into, data) // a Read waits only while nothing is unread
	s.into = s.into[n:]
	s.unread.put(data[n:])
	s.free(eagerCost(n))
}

// free books credit as due to the peer, and reports whether it queued a refund.
func (s *Stream) free(credit int) bool {
	p := s.channel.peer
	if p.refunds += credit; p.refunds < streamRefund {
		return false
	}
	p.note(wire.Header{Kind: wire.Credit, Word: uint64(p.refunds)}, nil)
	p.stored -= p.refunds
	p.refunds = 0
	return true
}

// byteQueue holds bytes in pooled blocks, and no block while it is empty.
type byteQueue struct{ first, last *block }

type block struct {
	next       *block
	start, end int
	bytes      [16<<10 - 64]byte // with the rest, within a size class of the allocator
}

var blocks = sync.Pool{New: func() any { return new(block) }}

func (q *byteQueue) empty() bool { return q.first == nil }

func (q *byteQueue) put(data []byte) {
	for len(data) > 0 {
		if q.empty() {
			q.first = blocks.Get().(*block)
			q.last = q.first
		} else if q.last.end == len(q.last.bytes) {
			q.last.next = blocks.Get().(*block)
			q.last = q.last.next
		}
		n := copy(q.last.bytes[q.last.end:], data)
		q.last.end += n
		data = data[n:]
	}
}

func (q *byteQueue) take(buf []byte) (taken int) {
	for b := q.first; b != nil && taken < len(buf); b = q.first {
		n := copy(buf[taken:], b.bytes[b.start:b.end])
		taken += n
		if b.start += n; b.start == b.end {
			q.dropFirst()
		}
	}
	return taken
}

func (q *byteQueue) discard() {
	for !q.empty() {
		q.dropFirst()
	}
}

func (q *byteQueue) dropFirst() {
	b := q.first
	if q.first = b.next; q.empty() {
		q.last = nil
	}
	b.next, b.start, b.end = nil, 0, 0
	blocks.Put(b)
}

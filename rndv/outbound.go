package rndv

import "github.com/ibex-rdma/ibex/internal/wire"

// These limits bound what one peer can make another store. They are part of the
// protocol: a receiver cuts off a sender that exceeds them.
const (
	// eagerWindow is the credit, in bytes, for unmatched eager messages.
	eagerWindow = 4 << 20
	// messageOverhead is charged for each on top of its payload.
	messageOverhead = 192
	// maxOffers is the limit on offers that are neither committed nor withdrawn.
	maxOffers = 1 << 17
)

func eagerCost(size int) int { return size + messageOverhead }

// outbound is what waits to go to a peer.
type outbound struct {
	// writable is set from the peer's Ready until mute: either end has closed,
	// or the connection broke.
	writable, mute bool

	frame  []byte // the open reservation, or nil
	filled int

	// notes are encoded records of the protocol's own. They pass waiting
	// messages, so a full window never holds up the reply that would open it.
	notes     []byte
	notesSent int
	sends     list[op] // in send order

	credit    int // eager bytes that we may still send
	stored    int // eager bytes of the peer's that we have not refunded
	refunds   int // of those, the bytes that are free again
	offersOut int
	lookedAt  uint64 // Engine.flushes after the last lookForCredit

	nextID   wire.Channel
	spareIDs []wire.Channel

	burst   int    // messages since burstAt
	burstAt uint64 // a value of Engine.flushes
	motion  uint64 // rises whenever a transfer with this peer moves

	busyNode, heldNode node[peer]
}

func (p *peer) markBusy() {
	if !p.busyNode.linked() {
		p.engine.busy.push(&p.busyNode)
	}
}

// stopWriting drops what has not left. A frame that is being filled still goes.
func (p *peer) stopWriting() {
	p.writable, p.mute = false, true
	p.notes, p.notesSent = nil, 0
}

// note queues a record that must fit the smallest frame.
func (p *peer) note(h wire.Header, body []byte) {
	if p.mute {
		return
	}
	if len(p.notes)-p.notesSent < maxNotes {
		p.notes = h.Append(p.notes, body)
	} else {
		p.violation = errNotesUnread
		p.writable, p.mute = false, true
	}
	p.markBusy()
}

// refund returns the credit of an eager message that is no longer stored.
func (p *peer) refund(size int) {
	if p.owe(size) {
		p.sendRefunds()
	}
}

// owe books a refund, and reports whether they are worth a note.
func (o *outbound) owe(size int) bool {
	o.refunds += eagerCost(size)
	return o.refunds >= eagerWindow/4
}

func (p *peer) sendRefunds() {
	p.note(wire.Header{Kind: wire.Credit, Word: uint64(p.refunds)}, nil)
	p.stored -= p.refunds
	p.refunds = 0
}

// lookForCredit polls before a message becomes an offer for want of credit. A
// program that only sends never waits, so the credit may be lying in the link.
// Once in a burst is enough.
func (p *peer) lookForCredit(size int) {
	if e := p.engine; size <= p.traits.MaxFrame && eagerCost(size) > p.credit && p.lookedAt != e.flushes {
		e.drain(drainPasses)
		p.lookedAt = e.flushes
	}
}

// room returns the next n bytes of the open frame, or nil if the link has none.
// The caller fills them.
func (p *peer) room(n int) []byte {
	if len(p.frame)-p.filled < n && !p.openFrame(n) {
		return nil
	}
	return p.take(n)
}

// take is room where the open frame is known to have it.
func (p *peer) take(n int) []byte {
	p.filled += n
	return p.frame[p.filled-n : p.filled]
}

func (p *peer) openFrame(n int) bool {
	if p.frame != nil {
		p.commit()
	}
	p.engine.armed = false // a refusal wants a wake-up, and an open frame a flush
	p.frame = p.conn.Reserve(n)
	return p.frame != nil
}

// commit sends the open frame, if there is one.
func (p *peer) commit() {
	if p.frame == nil {
		return
	}
	p.conn.Commit(p.filled)
	p.committed()
}

// carry fills body, the end of the open frame, with data. That may send the frame.
func (p *peer) carry(body, data []byte) {
	if len(data) < p.leastCarried {
		copy(body, data)
	} else {
		p.commitWith(data)
	}
}

func (p *peer) commitWith(tail []byte) {
	p.carrier.CommitWith(p.filled-len(tail), tail)
	p.committed()
}

func (p *peer) committed() {
	p.frame, p.filled = nil, 0
	p.stats.FramesSent++
	p.heldNode.unlink()
}

// hold keeps the open frame for more records, until the next flush.
func (p *peer) hold() {
	if p.frame != nil && !p.heldNode.linked() {
		p.engine.held.push(&p.heldNode)
	}
}

// flush sends every held frame, and ends the bursts that filled them.
func (e *Engine) flush() {
	e.flushes++
	for p := e.held.front(); p != nil; p = e.held.front() {
		p.commit()
	}
}

// depart sends the open frame at the start of a burst, and later holds it.
func (p *peer) depart() {
	if p.burstAt != p.engine.flushes {
		p.burstAt, p.burst = p.engine.flushes, 0
	}
	if p.burst++; p.burst <= p.traits.Solo {
		p.commit()
	} else {
		p.hold()
	}
}

// departNow sends the open frame before it returns.
func (p *peer) departNow() {
	if !p.engine.wanted() || !p.share() {
		p.commit()
	}
}

// share lets other callers add their messages to the open frame, where frames
// are dear. It reports whether one of them has sent it.
func (p *peer) share() bool {
	e, frame := p.engine, p.stats.FramesSent
	for turn := 0; p.traits.Solo == 1 && p.frame != nil && e.wanted() && turn < maxTurns; turn++ {
		p.hold()
		e.sharing++
		e.giveWay()
		e.sharing--
		if p.stats.FramesSent != frame {
			return true
		}
	}
	return false
}

// sendNow packs a message if it may go eagerly and nothing waits ahead of it.
func (ch *channel) sendNow(tag int, buf []byte) bool { return ch.packEager(tag, buf, nil) }

func (ch *channel) eager(tag, size int) bool {
	p := ch.peer
	return size <= p.traits.MaxFrame-wire.HeaderSize && eagerCost(size) <= p.credit &&
		(size <= ch.context.hints.EagerLimit || isCollectiveTag(tag))
}

// packEager packs a message if it may go eagerly and the link has room. It is
// the waiting send o, or with nil one that is to pass nothing that waits.
func (ch *channel) packEager(tag int, buf []byte, o *op) bool {
	p := ch.peer
	if !p.writable || !ch.bound || len(p.notes) > 0 || p.sends.front() != o || !ch.eager(tag, len(buf)) {
		return false
	}
	size := wire.HeaderSize + len(buf)
	if len(p.frame)-p.filled < size && !p.openFrame(size) {
		return false
	}
	record := p.take(size)
	wire.Header{Kind: wire.Eager, Channel: ch.id, Word: uint64(tag)}.Put(record, len(buf))
	p.carry(record[wire.HeaderSize:], buf)
	p.credit -= eagerCost(len(buf))
	p.stats.MessagesSent++
	p.stats.BytesSent += uint64(len(buf))
	return true
}

// enqueue puts a send or a flush behind those that wait.
func (ch *channel) enqueue(o *op) {
	p := ch.peer
	if p.gone != nil {
		p.engine.complete(o, o.unfinished(ch.peerError()))
		return
	}
	ch.bind()
	o.phase = queued
	p.sends.push(&o.node)
	p.markBusy()
}

func (p *peer) packSends() {
	for o := p.sends.front(); o != nil; o = p.sends.front() {
		if !p.pack(o) {
			return
		}
	}
}

// pack writes the first of the waiting sends, and reports whether it could.
func (p *peer) pack(o *op) bool {
	ch := o.channel
	switch {
	case o.Kind == Send && ch.eager(o.Tag, len(o.Buf)):
		if !ch.packEager(o.Tag, o.Buf, o) {
			return false
		}
		p.engine.complete(o, o.context.sent(o.Tag, len(o.Buf)))
		return true
	case o.Kind == flush:
		record := p.room(wire.HeaderSize)
		if record == nil {
			return false
		}
		wire.Header{Kind: wire.Flush, Word: p.engine.issueTicket(o)}.Put(record, 0)
		return true
	}
	return p.offer(o)
}

// packNotes reports whether all the notes are out.
func (p *peer) packNotes() bool {
	for p.notesSent < len(p.notes) {
		_, size := wire.Peek(p.notes[p.notesSent:])
		record := p.room(size)
		if record == nil {
			p.trimNotes()
			return false
		}
		p.notesSent += copy(record, p.notes[p.notesSent:])
	}
	p.notes, p.notesSent = p.notes[:0], 0
	return true
}

// pumpSoon acts on what a call has queued, and leaves frames open for its next.
func (e *Engine) pumpSoon() {
	if e.busy.empty() || e.stopped {
		return
	}
	// A long run of calls that never waits must still take in credit.
	if e.started%64 == 0 {
		e.progress()
		return
	}
	e.armed, e.visited = false, true
	for p := e.busy.front(); p != nil; p = p.leaveBusy() {
		before := p.filled
		if p.pump(); p.filled != before {
			p.depart()
		}
	}
}

// pumpBusy reports whether any peer got further.
func (e *Engine) pumpBusy() bool {
	worked := false
	for p := e.busy.front(); p != nil; p = p.leaveBusy() {
		worked = p.pump() || worked
	}
	return worked
}

// leaveBusy takes p off the busy list unless it has work left, and
// returns the next peer there.
func (p *peer) leaveBusy() *peer {
	next := p.busyNode.following()
	unfinished := len(p.notes) > 0 || !p.steps.empty() || !p.streams.empty() || !p.sends.empty() ||
		p.memory != nil && p.memory.starved
	if !p.writable || !unfinished {
		p.busyNode.unlink()
	}
	return next
}

// pump does the queued work that the link has room for, and reports whether
// there was any. The last frame stays held.
func (p *peer) pump() bool {
	e := p.engine
	advanced, frames := e.advanced, p.stats.FramesSent
	p.takeSteps()
	if p.writable {
		p.claimMatched()
		if p.packNotes() {
			p.packSends()
			if p.memory == nil {
				p.stream()
			} else {
				p.memory.pump()
			}
		}
		p.startMoves()
		p.hold()
	}
	p.advanceClose()
	return e.advanced != advanced || p.stats.FramesSent != frames || p.frame != nil
}

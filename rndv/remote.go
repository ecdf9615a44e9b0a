package rndv

// Remote memory between two peers. An access is cut into pieces, which go one of
// two ways, and each way ends its pieces in order:
//
//   - As the link's own reads and writes, if the key has a grant that it can use.
//   - As asks in frames, which the target's engine answers. Atomics always do.
//
// A link cannot say why a piece failed, or whose fault it was. So its access goes
// on in frames from that piece, and the target gives the verdict.

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/reqtable"
)

// maxAsks is the limit on asks without an answer. It is part of the protocol.
const maxAsks = 128

// remoteMemory is a peer's state for remote memory, made on first use.
type remoteMemory struct {
	peer *peer

	forLink, forFrames list[op] // accesses with bytes that are in no piece yet

	// Each holds at most maxAsks.
	inLink, asked fifo.Queue[piece]
	owed          fifo.Queue[answer]

	mendNotes [][]byte // from the peer's link, for ours
	mending   bool     // a failed write may yet land, so nothing is asked
	starved   bool     // the last pump found no room in a frame
	turn      int
}

// piece is a part of one block. It may outlast its op.
type piece struct {
	op reqtable.Handle
	place
	bytes int
}

func (p *peer) remoteMemory() *remoteMemory {
	if p.memory == nil {
		p.memory = &remoteMemory{peer: p}
	}
	p.markBusy()
	return p.memory
}

// askLimit is the most bytes in a piece that goes in frames.
func (p *peer) askLimit() int { return (p.traits.MaxFrame - wire.HeaderSize - wire.AskSize) &^ 63 }

func (m *remoteMemory) enqueue(o *op) {
	if a := o.access; a.Key.Grant == "" || a.atomic() {
		m.forFrames.push(&o.node)
	} else {
		m.forLink.push(&o.node)
	}
}

// divert sends the rest of o in frames.
func (m *remoteMemory) divert(o *op) {
	o.node.unlink()
	m.forFrames.push(&o.node)
}

// cut makes a piece of the next n bytes of o.
func (m *remoteMemory) cut(o *op, n int) piece {
	a := o.access
	pc := piece{o.handle, a.next, n}
	if a.next.start += n; a.next.start == len(a.blocks[pc.block].Buf) {
		a.next = place{block: pc.block + 1}
	}
	if a.next.block == len(a.blocks) {
		o.node.unlink()
	}
	a.begun = true
	m.peer.stir()
	return pc
}

// pump takes the place of peer.stream. The three that can fill the link for ever
// take turns at going first.
func (m *remoteMemory) pump() {
	p := m.peer
	m.feedLink()
	m.starved = false
	before := p.stats.FramesSent
	packers := [...]func(){p.stream, m.packAnswers, m.packAsks}
	for i := range packers {
		packers[(m.turn+i)%len(packers)]()
	}
	if p.stats.FramesSent != before {
		m.turn++
	}
}

func (m *remoteMemory) feedLink() {
	accessor, able := m.peer.conn.(link.Accessor)
	if able {
		for _, note := range m.mendNotes {
			accessor.Mend(note)
		}
		defer accessor.Post()
	}
	m.mendNotes = nil
	for o := m.forLink.front(); o != nil && m.inLink.Len() < maxAsks; o = m.forLink.front() {
		a, n, ok := o.access, 0, false
		if able {
			need, _ := a.needs()
			buf, offset := a.at(a.next)
			n, ok = accessor.Access(need, buf, link.Grant(a.Key.Grant), offset)
		}
		switch {
		case !ok:
			m.divert(o)
		case n == 0:
			return
		default:
			a.inLink++
			m.inLink.Push(m.cut(o, n))
		}
	}
}

// room returns a record whose body the caller fills, or nil.
func (m *remoteMemory) room(h wire.Header, body int) []byte {
	record := m.peer.room(wire.HeaderSize + body)
	if record == nil {
		m.starved = true
		return nil
	}
	h.Put(record, body)
	return record
}

func (m *remoteMemory) packAsks() {
	for o := m.forFrames.front(); o != nil && m.asked.Len() < maxAsks && !m.mending; o = m.forFrames.front() {
		a := o.access
		buf, offset := a.at(a.next)
		buf = buf[:min(len(buf), m.peer.askLimit())]
		ask := wire.Ask{Region: a.Key.Region, Offset: uint64(offset), Operand: uint64(a.Operand), Compare: uint64(a.Compare)}
		var data []byte
		switch a.Verb {
		case wire.Get:
			ask.Operand = uint64(len(buf))
		case wire.Put:
			data = buf
		}
		record := m.room(wire.Header{Kind: a.Verb}, wire.AskSize+len(data))
		if record == nil {
			return
		}
		m.peer.carry(record[len(ask.Append(record[:wire.HeaderSize])):], data)
		a.asked++
		m.asked.Push(m.cut(o, len(buf)))
	}
}

// handle acts on a record of remote memory.
func (m *remoteMemory) handle(h wire.Header, body []byte) error {
	switch h.Kind {
	case wire.Answer:
		return m.onAnswer(wire.Verdict(h.Word), body)
	case wire.Mend:
		if len(body) > link.MaxNote || len(m.mendNotes) == link.MaxNotes {
			return errors.New("its link's notes are too long or too many")
		}
		m.mendNotes = append(m.mendNotes, bytes.Clone(body))
		return nil
	}
	return m.onAsk(h.Kind, body)
}

var refusals = map[wire.Verdict]error{
	wire.NoRegion:   ErrRegionClosed,
	wire.Denied:     fmt.Errorf("%w: the key does not describe it", ErrAccess),
	wire.Misaligned: fmt.Errorf("%w: an atomic's word must lie on an 8-byte boundary of the owner's memory", ErrAccess),
}

func (m *remoteMemory) onAnswer(verdict wire.Verdict, body []byte) error {
	if m.asked.Len() == 0 || verdict > wire.Misaligned {
		return errors.New("an answer fits no access")
	}
	e, pc := m.peer.engine, m.asked.Pop()
	m.peer.stir()
	o := e.ops.Lookup(pc.op)
	if o == nil || o.phase != accessing { // it was cancelled, or an earlier piece was refused
		return nil
	}
	switch a := o.access; {
	case verdict != wire.Served:
		o.halt(refusals[verdict])
	case a.Verb == wire.Put:
	case len(body) != pc.bytes:
		return fmt.Errorf("an answer of %d bytes to an access of %d", len(body), pc.bytes)
	case a.Verb == wire.Get:
		buf, _ := a.at(pc.place)
		copy(buf, body)
	case a.Old != nil:
		*a.Old = int64(binary.LittleEndian.Uint64(body))
	}
	o.access.asked--
	e.settleAccess(o)
	return nil
}

func (s *sink) Accessed(ok bool) {
	p := (*peer)(s)
	m := p.remoteMemory()
	pc := m.inLink.Pop()
	o := p.engine.ops.Lookup(pc.op) // no op ends while the link has a piece of it
	a := o.access
	a.inLink--
	m.mending = m.mending || !ok
	if !ok && !a.halted && pc.before(a.next) {
		a.next = pc.place
		m.divert(o)
	}
	p.stir()
	p.engine.settleAccess(o)
}

func (s *sink) Relay(note []byte) { (*peer)(s).note(wire.Header{Kind: wire.Mend}, note) }

func (s *sink) Mended() { (*peer)(s).remoteMemory().mending = false }

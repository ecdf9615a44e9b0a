package rndv

// A message that does not go eagerly goes by rendezvous:
//
//	sender                      receiver
//	  Offer (size)       ---->    matches a receive
//	                     <----    Claim (the receive's key)
//	  Commit (its key)   ---->
//	  writes the tail             reads the head
//	  Written            ---->
//	                     <----    Finish
//
// Until its Commit the sender has registered nothing and shown nothing, so it
// can cancel alone, and unmatched offers pin no memory. After it, both ends
// move data at once. Whatever a link cannot move goes as Data records.

import (
	"errors"
	"fmt"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/reqtable"
)

const (
	// maxClaims bounds the buffers that are registered for one peer at a time.
	maxClaims = 32
	// maxSmallClaims is for messages that fit a frame, and so register nothing.
	// A backlog of them would otherwise take a round trip for every maxClaims.
	maxSmallClaims = 4096
	// framesPerPump keeps a long stream from holding the lock or starving other peers.
	framesPerPump = 4
	// maxMove makes a long read or write show progress to the grace and linger timers.
	maxMove = 16 << 20
)

// transfer is an op's part in a rendezvous.
type transfer struct {
	ticket reqtable.Handle // a send's or a flush's name at the peer
	remote wire.Transfer   // the peer's claim or commit
	region link.Region

	length int // bytes to move: the message, or what fits of it
	head   int // of those, the bytes that the receiver reads
	offset int // how far the tail has come, when it goes in frames
	moves  int // reads or writes of our own that have ended

	headOpen, tailOpen bool // that part is not yet known to be done
	exact              bool // a receive for one probed message and no other
}

func (o *op) openParts() {
	o.phase, o.offset, o.moves = committed, o.head, 0
	o.headOpen, o.tailOpen = o.head > 0, o.head < o.length
}

func (o *op) releaseRegion() {
	if o.region != nil {
		o.region.Release()
		o.region = nil
	}
}

func (p *peer) fitsFrame(o *op) bool { return o.length <= p.traits.MaxFrame-wire.HeaderSize }

// dataLimit is the most bytes of bulk in a record. Whole cache lines keep the copies aligned.
func (p *peer) dataLimit() int { return (p.traits.MaxFrame - wire.HeaderSize) &^ 63 }

// prepare readies o's buffer for the link, and describes it for the peer.
func (p *peer) prepare(o *op, role link.Role) wire.Transfer {
	t := wire.Transfer{Request: uint64(o.handle), Length: o.length}
	// A message that is alone gets there sooner in two frames than in the steps of a move.
	alone := role == link.Target && p.claims == 1 && p.matched.empty()
	if p.mover == nil || p.fitsFrame(o) || alone && o.length <= 2*p.dataLimit() {
		return t
	}
	if o.region = p.mover.Prepare(o.Buf[:o.length], role); o.region == nil {
		return t
	}
	t.Access = wire.LocalAccess
	if key, ok := o.region.Key(); ok {
		t.KeyAddr, t.KeyID, t.Access = key.Addr, key.ID, wire.RemoteAccess
	}
	return t
}

func (p *peer) noteTransfer(kind wire.Kind, request uint64, t wire.Transfer) {
	var body [wire.TransferSize]byte
	p.note(wire.Header{Kind: kind, Word: request}, t.Append(body[:0]))
}

// offer announces the send o, and reports whether it could.
func (p *peer) offer(o *op) bool {
	if p.offersOut == maxOffers {
		return false
	}
	record := p.room(wire.HeaderSize + wire.TransferSize)
	if record == nil {
		return false
	}
	wire.Header{Kind: wire.Offer, Channel: o.channel.id, Word: uint64(o.Tag)}.Put(record, wire.TransferSize)
	wire.Transfer{Request: p.engine.issueTicket(o), Length: len(o.Buf)}.Append(record[:wire.HeaderSize])
	p.offersOut++
	return true
}

// issueTicket makes the queued op o await the peer's answer.
func (e *Engine) issueTicket(o *op) uint64 {
	ticket, slot := e.tickets.Acquire() // there are never more tickets than ops
	*slot, o.ticket, o.phase = o, ticket, offered
	o.node.unlink()
	return uint64(ticket)
}

// retract withdraws the offer of o. A claim that crosses it finds a stale ticket.
func (p *peer) retract(o *op) {
	if o.Kind != flush {
		p.offersOut--
		p.note(wire.Header{Kind: wire.Retract, Word: uint64(o.ticket)}, nil)
	}
}

func (ch *channel) onOffer(tag int, body []byte) error {
	p := ch.peer
	t, err := wire.ParseTransfer(body)
	send := reqtable.Handle(t.Request)
	switch {
	case err != nil:
		return err
	case tag == AnyTag:
		return errWildcardTag
	case send == 0 || p.offersIn[send] != nil:
		return errors.New("an offer was repeated")
	case len(p.offersIn) == maxOffers:
		return fmt.Errorf("more than %d open offers", maxOffers)
	}
	m := p.engine.messages.get(0)
	m.send, m.size = send, t.Length
	p.offersIn[send] = m
	ch.arrive(m, tag)
	return nil
}

// accept ties the receive o to the offer m.
func (p *peer) accept(o *op, m *message) {
	o.node.unlink()
	o.moveTo(m.channel)
	o.phase, o.message, m.receiver = matched, m, o
	m.countAway(1)
	o.length = min(m.size, len(o.Buf))
	p.matched.push(&o.node)
	p.markBusy()
}

func (p *peer) onRetract(send reqtable.Handle) {
	m := p.offersIn[send]
	if m == nil { // our refusal crossed it
		return
	}
	delete(p.offersIn, send)
	m.unlink()
	m.lost = ErrRetracted
	o := m.receiver
	if o == nil {
		return
	}
	if o.phase == claimed {
		p.claims--
		p.markBusy()
	}
	// The receive must be back in place before the next record, and the link
	// cannot be called from here. The sender never used the key.
	if o.region != nil {
		p.spentRegions = append(p.spentRegions, o.region)
		o.region = nil
	}
	o.message = nil
	m.countAway(-1)
	p.engine.repost(o, ErrRetracted)
}

// handleTransfer acts on a record that names one of our ops.
func (p *peer) handleTransfer(h wire.Header, body []byte) error {
	var o *op
	if h.Kind == wire.Commit || h.Kind == wire.Data || h.Kind == wire.Written {
		o = p.engine.ops.Lookup(reqtable.Handle(h.Word))
	} else if slot := p.engine.tickets.Lookup(reqtable.Handle(h.Word)); slot != nil {
		o = *slot
	} else {
		return nil // it crossed a cancellation
	}
	if o == nil || o.channel == nil || o.channel.peer != p {
		return fmt.Errorf("record of kind %d for no operation with this peer", h.Kind)
	}
	p.stir()
	sending, receiving := o.Kind.sends(), o.Kind == Recv
	switch {
	case h.Kind == wire.Claim && sending && o.phase == offered:
		return p.onClaim(o, body)
	case h.Kind == wire.Refuse && sending && o.phase == offered:
		p.offersOut--
		p.markBusy()
		err := fmt.Errorf("%w, or freed the communicator, without receiving the message", link.ErrPeerClosed)
		p.engine.complete(o, o.unfinished(&PeerError{Rank: o.Rank, Err: err}))
	case h.Kind == wire.Commit && receiving && o.phase == claimed:
		return p.onCommit(o, body)
	case h.Kind == wire.Finish && o.Kind == flush && o.phase == offered:
		p.engine.complete(o, o.context.sent(0, 0))
	case o.phase != committed:
		return fmt.Errorf("record of kind %d came too early", h.Kind)
	case h.Kind == wire.Data && receiving && o.tailOpen && len(body) <= o.length-o.offset:
		// The other claims are taken to be as large as this one.
		p.landing.ToProgram(o.Buf[o.offset:], body, p.claims*o.length-o.offset)
		if o.offset += len(body); o.offset == o.length {
			p.closePart(o, &o.tailOpen)
		}
	case h.Kind == wire.Written && receiving && o.tailOpen && o.region != nil:
		p.closePart(o, &o.tailOpen)
	case h.Kind == wire.Finish && sending && o.headOpen:
		p.closePart(o, &o.headOpen)
	default:
		return fmt.Errorf("record of kind %d does not fit its transfer", h.Kind)
	}
	return nil
}

// stir records that a transfer moved, which holds off the grace and linger timers.
func (p *peer) stir() {
	p.motion++
	p.engine.advanced++
}

func (p *peer) onClaim(o *op, body []byte) (err error) {
	if o.remote, err = wire.ParseTransfer(body); err != nil {
		return err
	}
	if o.remote.Length > len(o.Buf) {
		return errors.New("a claim exceeds its message")
	}
	o.phase, o.length = claimed, o.remote.Length
	p.steps.push(&o.node)
	p.markBusy()
	return nil
}

func (p *peer) onCommit(o *op, body []byte) (err error) {
	if o.remote, err = wire.ParseTransfer(body); err != nil {
		return err
	}
	o.head = o.remote.Length
	if o.head > o.length || o.head > 0 && o.region == nil {
		return errors.New("a commit does not fit its claim")
	}
	delete(p.offersIn, o.message.send)
	o.message.countAway(-1)
	o.openParts()
	switch {
	case o.headOpen:
		p.moves.push(&o.node)
	case !o.tailOpen:
		p.steps.push(&o.node)
	}
	p.markBusy()
	return nil
}

// moved takes note that our own read or write for o has ended.
func (p *peer) moved(o *op) {
	p.stir()
	o.moves++
	if from, to := o.ownPart(); from < to {
		p.moves.push(&o.node)
		p.markBusy()
	} else if o.Kind == Recv {
		p.note(wire.Header{Kind: wire.Finish, Word: uint64(o.message.send)}, nil)
		p.closePart(o, &o.headOpen)
	} else {
		p.note(wire.Header{Kind: wire.Written, Word: o.remote.Request}, nil)
		p.closePart(o, &o.tailOpen)
	}
}

func (p *peer) closePart(o *op, open *bool) {
	*open = false
	if !o.headOpen && !o.tailOpen {
		p.steps.push(&o.node)
		p.markBusy()
	}
}

// takeSteps commits claimed sends and ends finished transfers. A transfer that
// is whole succeeds even if the connection has broken since.
func (p *peer) takeSteps() {
	p.releaseSpent()
	for o := p.steps.pop(); o != nil; o = p.steps.pop() {
		if o.phase == committed {
			p.land(o)
		} else if p.writable {
			p.commitSend(o)
		}
	}
}

func (p *peer) claimMatched() {
	for o := p.matched.front(); o != nil; o = p.matched.front() {
		if p.claims >= maxSmallClaims || p.claims >= maxClaims && !p.fitsFrame(o) {
			return
		}
		o.node.unlink()
		o.phase = claimed
		p.claims++
		p.noteTransfer(wire.Claim, uint64(o.message.send), p.prepare(o, link.Target))
	}
}

func (p *peer) releaseSpent() {
	for _, region := range p.spentRegions {
		region.Release()
	}
	p.spentRegions = nil
}

// commitSend divides the work between the two ends, by what each can reach.
func (p *peer) commitSend(o *op) {
	var mine wire.Transfer
	if o.remote.Access != wire.NoAccess {
		mine = p.prepare(o, link.Source)
	}
	switch {
	case mine.Access != wire.RemoteAccess:
		o.head = 0
	case o.remote.Access != wire.RemoteAccess:
		o.head = o.length
	default:
		o.head = o.length / 2 &^ 63
	}
	mine.Length = o.head
	p.noteTransfer(wire.Commit, o.remote.Request, mine)
	p.offersOut--
	p.stats.MessagesSent++
	p.stats.BytesSent += uint64(o.length)

	o.openParts()
	switch {
	case o.tailOpen && o.region != nil && o.remote.Access == wire.RemoteAccess:
		p.moves.push(&o.node)
	case o.tailOpen:
		p.streams.push(&o.node)
	case !o.headOpen:
		p.land(o)
	}
}

// startMoves starts reads and writes. The frames ahead of them go first, since
// they set the peer to work and a software adapter does ours on this thread.
func (p *peer) startMoves() {
	for o := p.moves.pop(); o != nil; o = p.moves.pop() {
		p.commit()
		p.stir()
		from, to := o.ownPart()
		part := o.Buf[from:min(to, from+maxMove)]
		key := link.Key{Addr: o.remote.KeyAddr + uint64(from), ID: o.remote.KeyID}
		if o.Kind == Recv {
			p.mover.Read(o.region, part, key, link.Token(o.handle))
		} else {
			p.mover.Write(o.region, part, key, link.Token(o.handle))
		}
	}
}

// ownPart returns the range that o has still to read or write.
func (o *op) ownPart() (from, to int) {
	if o.Kind == Recv {
		return o.moves * maxMove, o.head
	}
	return o.head + o.moves*maxMove, o.length
}

// stream sends some of the data that goes in frames, behind its Commit.
func (p *peer) stream() {
	for limit := p.stats.FramesSent + framesPerPump; p.stats.FramesSent < limit && len(p.notes) == 0; {
		o := p.streams.front()
		if o == nil {
			return
		}
		n := min(o.length-o.offset, p.dataLimit())
		record := p.room(wire.HeaderSize + n)
		if record == nil {
			return
		}
		wire.Header{Kind: wire.Data, Word: o.remote.Request}.Put(record, n)
		p.carry(record[wire.HeaderSize:], o.Buf[o.offset:][:n])
		o.offset += n
		p.stir()
		if o.offset == o.length {
			o.node.unlink()
			p.closePart(o, &o.tailOpen)
		}
	}
}

// land completes a transfer whose parts are both done.
func (p *peer) land(o *op) {
	o.releaseRegion()
	if o.Kind != Recv {
		p.engine.complete(o, o.context.sent(o.Tag, len(o.Buf)))
		return
	}
	m := o.message
	o.message = nil
	p.claims--
	p.stats.MessagesReceived++
	p.stats.BytesReceived += uint64(o.length)
	m.channel.received(o, m.tag, m.size)
	p.engine.messages.put(m)
}

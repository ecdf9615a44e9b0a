package rndv

// A connection ends in an exchange on its control channel. Each end sends Close,
// with the count of its frames, once it has nothing pending or has seen the
// other's Close; and Ack once it has handled that many of the other's frames.
// The engines answer, never the programs, so no order of teardown can deadlock.

import (
	"errors"
	"fmt"
	"time"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
)

const (
	// verdictWait is how long one of a peer's two channels may lag behind the
	// other: a failed link waits to hear why, and an ended control channel
	// waits for frames that were announced.
	verdictWait = time.Second
	// drainPasses is enough to empty a link's queues, yet ends under a flood.
	drainPasses = 1024
)

// closeState tracks the end of a connection.
type closeState struct {
	violation error // the peer broke the protocol
	linkErr   error

	sentClose, gotClose bool
	sentAck, gotAck     bool
	announced           uint64 // frames, by the peer's Close
	confirmed           uint64 // of our messages, by the peer's Close
	controlEnded        bool

	wasCut  bool
	over    bool // nothing more is expected of the peer
	closed  bool // both channels are closed
	verdict *time.Timer

	// undelivered is the failure of a send that its caller will never see.
	undelivered error
}

// signal ignores errors: listen learns of a broken channel, and why.
func (p *peer) signal(s wire.Signal) { _ = p.control.Send(s.Marshal()) }

// listen runs on a goroutine of its own, without the lock, until the control channel ends.
func (p *peer) listen() {
	for {
		msg, err := p.control.Recv()
		var s wire.Signal
		if err == nil {
			s, err = wire.ParseSignal(msg)
		}
		if err != nil {
			p.engine.locked(func() { p.onControlEnd(err) })
			return
		}
		p.engine.locked(func() { p.onSignal(s) })
	}
}

func (p *peer) onSignal(s wire.Signal) {
	p.markBusy()
	switch s.Kind {
	case wire.Ready:
		p.writable = !p.mute
	case wire.Close:
		p.gotClose, p.announced, p.confirmed = true, s.Frames, s.Messages
	case wire.Ack:
		p.gotAck = p.sentClose
	case wire.Broken:
		p.loseAfterDrain(fmt.Errorf("the peer ended the connection: %s", s.Fault.Text))
	case wire.Abort:
		p.engine.drain(drainPasses)
		p.lose(&link.AbortError{Rank: s.Fault.Rank, Text: s.Fault.Text})
	}
}

func (p *peer) onControlEnd(err error) {
	if p.closed {
		return
	}
	p.controlEnded = true
	if p.gotClose && p.linkErr == nil && !p.over && p.stats.FramesReceived < p.announced {
		p.awaitVerdict(link.ErrPeerClosed)
		return
	}
	if _, aborted := errors.AsType[*link.AbortError](err); !aborted && !errors.Is(err, link.ErrPeerClosed) {
		err = fmt.Errorf("the peer died, exited without Finalize, or cannot be reached (%w)", err)
	}
	p.loseAfterDrain(err)
}

// loseAfterDrain first delivers the frames that did arrive.
func (p *peer) loseAfterDrain(cause error) {
	p.engine.drain(drainPasses)
	switch {
	case p.gotClose:
		cause = link.ErrPeerClosed
	case p.linkErr != nil && !errors.Is(cause, p.linkErr):
		cause = fmt.Errorf("%w; %w", cause, p.linkErr)
	}
	p.lose(cause)
}

func (p *peer) awaitVerdict(otherwise error) {
	if p.verdict == nil {
		p.verdict = time.AfterFunc(verdictWait, func() {
			p.engine.locked(func() { p.loseAfterDrain(otherwise) })
		})
	}
}

// sayClose sends no frame after those that it announces.
func (p *peer) sayClose() {
	if p.sentClose {
		return
	}
	p.commit()
	p.stopWriting()
	p.sentClose = true
	p.signal(wire.Signal{Kind: wire.Close, Frames: p.stats.FramesSent, Messages: p.stats.MessagesReceived})
}

// dismiss ends the connection without waiting for the peer, and tells it why.
func (p *peer) dismiss(cause error) {
	switch abort := p.engine.aborted; {
	case p.control == nil || p.closed:
	case abort != nil:
		p.signal(wire.Signal{Kind: wire.Abort, Fault: wire.Fault{Rank: abort.Rank, Text: abort.Text}})
	default:
		p.sayClose()
	}
	p.lose(cause)
}

func (p *peer) cutLink() {
	if p.conn != nil && !p.wasCut {
		p.commit()
		p.wasCut = true
		p.conn.Cut()
		p.engine.armed = false
	}
}

// advanceClose takes the connection as far toward its end as it can go now.
func (p *peer) advanceClose() {
	if p.leaving {
		defer p.advanceLeave()
	}
	if p.control == nil || p.closed {
		return
	}
	if !p.over {
		p.advanceExchange()
	}
	if p.conn != nil || !p.over {
		return
	}
	p.releaseSpent()
	p.failOps()
	p.closed, p.inbound = true, nil
	_ = p.control.Close()
	for _, timer := range [...]*time.Timer{p.verdict, p.stall} {
		if timer != nil {
			timer.Stop()
		}
	}
	p.engine.connected--
	p.engine.nudgeTeardown()
}

func (p *peer) advanceExchange() {
	e := p.engine
	if p.violation != nil {
		p.cut(p.violation)
		return
	}
	if p.linkErr != nil && !p.wasCut {
		p.signal(wire.Signal{Kind: wire.Broken, Fault: wire.Fault{Text: p.linkErr.Error()}})
		p.cutLink()
		p.awaitVerdict(p.linkErr)
	}
	if p.gotClose && !p.sentAck && p.stats.FramesReceived >= p.announced {
		p.sayClose()
		p.sentAck = true
		p.signal(wire.Signal{Kind: wire.Ack})
		p.markGone(link.ErrPeerClosed)
	}
	if p.sentAck && p.gotAck || p.controlEnded && p.gotClose && (p.sentAck || p.linkErr != nil) {
		p.lose(link.ErrPeerClosed)
		return
	}
	unwanted := p.leaving || e.closing && e.wildcards == 0 && e.holds == 0
	if !unwanted || p.pending > 0 || p.writable && len(p.notes) > 0 {
		return
	}
	p.sayClose()
	if p.entangled == 0 {
		p.markGone(errSessionClosed)
		p.over = true
		if p.conn != nil && !p.wasCut {
			p.conn.Shutdown()
		}
	}
}

package qp

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

// phase is how far a connection's queue pair is through its life.
type phase uint8

const (
	connecting phase = iota // Connect owns it
	open
	leaving  // after Shutdown, until the committed frames are acknowledged
	flushing // in the error state, until the marker comes back
	drained  // the adapter is done with it
	gone     // destroyed
)

// conn is the [link.Conn], [link.Mover] and [link.Accessor].
type conn struct {
	link   *rcLink
	hub    *hub
	id     workID
	traits link.Traits

	qp    adapter.QP
	qpn   verbs.QPN
	inbox *inbox
	held  holdings

	phase     phase
	sink      link.Sink // nil before Start and after Closed
	scheduled bool
	activated bool // the QP has reached RTS; only Connect uses this

	credit    account
	reserved  *buffer
	inline    int
	wantsRoom bool // the last Reserve was refused
	listed    bool // in the link's refused
	sendQueue
	mover
	lane lane

	cause    error // the first failure
	ended    bool  // by Shutdown or Cut
	deaf     bool  // what the peer sends can no longer be trusted
	reported bool  // Failed has been delivered
	peerLeft bool  // it has said goodbye

	offSRQ     bool        // the QP will take no more shared receives
	offSRQWait *time.Timer // bounds the wait for that
	marked     bool        // the drain marker has been posted
}

var errEarlyFrame = errors.New("the peer sent a frame before the connection was started")

func (c *conn) Traits() link.Traits { return c.traits }

func (c *conn) Start(sink link.Sink) {
	c.sink = sink
	if c.phase == gone {
		c.link.schedule(c)
	}
}

// hasRoom lets a connection hold as many send buffers as it leaves free, so that
// a few whose peers have vanished do not stop the others while their retries run out.
func (c *conn) hasRoom() bool {
	h := c.hub
	return c.phase == open && c.credit.maySendFrame() && c.sends < h.frames && c.staged < len(h.stage)
}

func (c *conn) Reserve(int) []byte {
	if c.reserved == nil || c.phase != open {
		if c.wantsRoom = !c.hasRoom(); c.wantsRoom {
			if !c.listed {
				c.listed, c.link.refused = true, append(c.link.refused, c)
			}
			return nil
		}
		stage := c.hub.stage
		c.reserved, c.hub.stage = stage[len(stage)-1], stage[:len(stage)-1]
	}
	return c.reserved.bytes
}

func (c *conn) Commit(n int) {
	if c.phase == open { // it may have failed since Reserve
		c.send(c.credit.spend(), n, false)
	}
	c.unreserve()
}

// unreserve frees the reservation's buffer. No completion says so, so it wakes
// the engine itself if other connections were short of one.
func (c *conn) unreserve() {
	if c.reserved == nil {
		return
	}
	h := c.hub
	if slices.ContainsFunc(c.link.refused, func(other *conn) bool { return other.hub == h && other.staged == len(h.stage) }) {
		c.link.host.Wake()
	}
	h.stage, c.reserved = append(h.stage, c.reserved), nil
}

// received handles the completion of a receive into buf.
func (c *conn) received(wc *verbs.Completion, buf []byte) {
	if wc.Status != verbs.StatusSuccess {
		c.fail(wc.Err())
		return
	}
	if c.deaf {
		return
	}
	s := stamp(wc.Imm)
	isFrame := wc.Bytes > 0 && s&stampPadding == 0
	err := c.credit.arrive(s, isFrame)
	switch {
	case wc.Opcode != verbs.CompletedRecv || wc.Flags&verbs.CompletionHasImm == 0:
		err = errCredits
	case isFrame && c.sink == nil && !c.ended:
		err = errEarlyFrame
	}
	if err != nil {
		c.deaf = true
		c.fail(err)
		return
	}
	if isFrame && !c.ended {
		c.sink.Frame(buf[:wc.Bytes:wc.Bytes])
	}
	c.peerLeft = c.peerLeft || s&stampGoodbye != 0
	if c.phase != open || c.credit.noteDue() || c.inbox.spare() == 0 {
		c.link.schedule(c)
	}
}

// serve does what the completions of a Poll, or calls before it, have made possible.
func (c *conn) serve() {
	if c.phase == open {
		c.sendNote()
		c.pump()
		c.lane.mend()
	}
	c.windDown()
}

func (c *conn) sendNote() {
	due := c.credit.noteDue() && c.sends < c.hub.frames && !c.peerLeft
	if due {
		c.credit.widen()
	}
	if c.inbox.spare() < max(c.credit.shortfall(), 1) {
		c.repost()
	}
	if due && c.phase == open {
		s := c.credit.spend()
		// With no credit left for a goodbye, Shutdown waits for this note instead.
		c.send(s, 0, c.credit.credits == 0)
	}
}

func (c *conn) repost() {
	switch shared := c.inbox == c.hub.inbox; {
	case shared && c.hub.broken == nil:
		if err := c.inbox.repost(); err != nil {
			c.hub.fail(err)
		}
	case !shared && c.phase == open:
		if err := c.inbox.repost(); err != nil {
			c.fail(err)
		}
	}
}

// fail breaks the connection. The sink hears of it after the drain, by when
// every frame that arrived has been delivered.
func (c *conn) fail(cause error) {
	if c.cause == nil || isSymptom(c.cause) && !isSymptom(cause) {
		c.cause = cause
	}
	c.flush()
}

// isSymptom knows the errors that follow any failure, and may be seen before it.
func isSymptom(err error) bool {
	return errors.Is(err, verbs.StatusFlushed) || errors.Is(err, errLeftSRQ)
}

func (c *conn) failure() error { return fmt.Errorf("on %s: %w", c.traits.Path, c.cause) }

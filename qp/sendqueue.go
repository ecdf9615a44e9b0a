package qp

import (
	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/verbs"
)

// sendQueue mirrors a QP's send queue. Hardware frees a slot only when its
// completion or a later one is polled, so that is when a request leaves here.
type sendQueue struct {
	requests fifo.Queue[request]
	oldest   uint16          // the number of the first of requests
	chain    []verbs.SendWR  // the last of requests, until they are posted
	single   [1]verbs.SendWR // work space of send

	sends       int // frames and notes among requests
	staged      int // those that hold a send buffer
	unsignalled int // sends since the last that was signalled
}

// request is what to do when a work request has ended.
type request struct {
	kind   kind
	staged *buffer
	bytes  int  // of a piece
	last   bool // the piece ends its transfer
	token  link.Token
}

func (c *conn) nextID(k kind) verbs.WRID { return c.id.with(k, c.oldest+uint16(c.requests.Len())) }

// add appends a signalled request to the chain, and returns it to be filled in.
func (c *conn) add(r request, opcode verbs.Opcode) *verbs.SendWR {
	c.chain = append(c.chain, verbs.SendWR{ID: c.nextID(r.kind), Opcode: opcode, Flags: verbs.SendSignaled})
	c.requests.Push(r)
	return &c.chain[len(c.chain)-1]
}

// post posts the chain in one crossing, and reports whether it could.
func (c *conn) post() bool {
	_, err := c.qp.PostSend(c.chain)
	c.chain = c.chain[:0]
	if err != nil {
		c.fail(err)
	}
	return err == nil
}

// send posts the first n bytes of the reservation, or with none a note. It is
// the latency path, so the books are kept after the post.
//
// It signals at least every half queue, so that a full queue always has a
// completion coming. Unsignalled sends hold nothing but their own QP's slots,
// so they may stay for as long as the connection is idle.
func (c *conn) send(s stamp, n int, signal bool) {
	wr := &c.single[0]
	wr.ID, wr.Opcode, wr.Imm = c.nextID(kindSend), verbs.OpSendImm, uint32(s)
	wr.Flags, wr.Inline, wr.SGE = 0, nil, verbs.SGE{}
	var staged *buffer
	if n > c.inline {
		staged, c.reserved = c.reserved, nil
		wr.SGE, signal = staged.sge.Slice(0, n), true
		c.staged++
	} else if n > 0 {
		wr.Inline = c.reserved.bytes[:n]
	}
	if c.unsignalled++; signal || 2*c.unsignalled >= c.hub.frames {
		wr.Flags, c.unsignalled = verbs.SendSignaled, 0
	}
	if _, err := c.qp.PostSend(c.single[:]); err != nil {
		c.fail(err)
	}
	c.sends++
	c.requests.Push(request{kind: kindSend, staged: staged})
}

// sent handles the completion of a request, which ends those before it too.
func (c *conn) sent(wc *verbs.Completion) {
	if wc.Status != verbs.StatusSuccess {
		c.fail(wc.Err())
	}
	ended := int(workID(wc.ID).number()-c.oldest) + 1
	if ended > c.requests.Len() {
		return
	}
	for range ended - 1 {
		c.retire()
	}
	switch r := c.retire(); {
	case r.last && c.cause == nil && !c.ended:
		c.sink.Moved(r.token)
	case r.kind == kindMarker:
		c.phase = drained
	}
	if c.phase > open || c.transfers.Len() > 0 || c.credit.noteDue() {
		c.link.schedule(c)
	}
}

func (c *conn) retire() request {
	r := c.requests.Pop()
	c.oldest++
	switch r.kind {
	case kindSend:
		c.sends--
		if r.staged != nil {
			c.staged--
			c.hub.stage = append(c.hub.stage, r.staged)
		}
	case kindRead, kindWrite:
		c.count(r, -1)
	}
	return r
}

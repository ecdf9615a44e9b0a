package qp

import (
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/qp/internal/fifo"
	"github.com/ibex-rdma/ibex/verbs"
)

// sendQueue mirrors a QP's send queue. Hardware frees a slot only when its
// completion or a later one is polled, so that is when a request leaves here.
type sendQueue struct {
	requests fifo.Queue[request]
	oldest   uint16         // the number of the first of requests
	chain    []verbs.SendWR // the last of requests, until they are posted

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

// add appends a request to the chain, and returns it to be filled in.
func (c *conn) add(r request, opcode verbs.Opcode, flags verbs.SendFlags) *verbs.SendWR {
	id := c.id.with(r.kind, c.oldest+uint16(c.requests.Len()))
	c.requests.Push(r)
	c.chain = append(c.chain, verbs.SendWR{ID: id, Opcode: opcode, Flags: flags})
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

// prepareSend starts a frame or a note, which postSend finishes.
func (c *conn) prepareSend(s stamp) *verbs.SendWR {
	wr := c.add(request{kind: kindSend}, verbs.OpSendImm, 0)
	wr.Imm = uint32(s)
	return wr
}

// postSend signals at least every half queue, so that a full queue always has a
// completion coming. Unsignalled sends hold nothing but their own QP's slots,
// so they may stay for as long as the connection is idle.
func (c *conn) postSend(staged *buffer, signal bool) {
	c.sends++
	if staged != nil {
		c.staged++
		c.requests.At(c.requests.Len() - 1).staged = staged
	}
	if c.unsignalled++; signal || 2*c.unsignalled >= c.hub.frames {
		c.chain[0].Flags, c.unsignalled = verbs.SendSignaled, 0
	}
	c.post()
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

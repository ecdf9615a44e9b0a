package qp

import (
	"errors"
	"time"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/verbs"
)

// lastWQEWait bounds the wait for an event that an adapter's driver may lack.
const lastWQEWait = time.Second

var errLeftSRQ = errors.New("the queue pair went into the error state")

// Shutdown sends a signalled goodbye, whose completion covers the unsignalled
// frames before it. It also spares a peer that is shutting down from waiting
// for acknowledgements from a queue pair that has gone.
func (c *conn) Shutdown() {
	c.ended = true
	c.unreserve()
	if c.phase == open {
		c.phase, c.transfers = leaving, fifo.Queue[transfer]{}
		if c.credit.credits > 0 && !c.peerLeft {
			c.send(c.credit.spend()|stampGoodbye, 0, true)
		}
	}
	c.link.schedule(c)
}

func (c *conn) Cut() {
	c.ended = true
	c.unreserve()
	c.flush()
	c.link.schedule(c)
}

// flush stops the queue pair. Destroying it now would be too soon: mlx5 deletes
// its completions, and with them the shared receives that it has taken.
func (c *conn) flush() {
	if c.phase != open && c.phase != leaving {
		return
	}
	c.phase, c.transfers = flushing, fifo.Queue[transfer]{}
	c.lane.stop()
	if err := c.qp.ToError(); err != nil {
		c.hub.fail(err)
	}
	if c.hub.srq == nil || !c.hub.domain.lastWQE {
		c.offSRQ = true
	}
	if !c.offSRQ {
		c.offSRQWait = time.AfterFunc(lastWQEWait, func() { c.link.locked(c.leftSRQ) })
	}
	c.link.schedule(c)
}

// leftSRQ notes that the QP takes no more shared receives. That may be the
// first news of its failure.
func (c *conn) leftSRQ() {
	if c.phase == gone {
		return
	}
	c.offSRQ = true
	if c.phase < flushing {
		c.fail(errLeftSRQ)
	}
	c.link.schedule(c)
}

// abandon ends the drain of a connection whose hub is broken.
func (c *conn) abandon() {
	if c.phase == flushing {
		c.phase = drained
		c.link.schedule(c)
	}
}

// windDown takes every step towards Closed that is possible now.
func (c *conn) windDown() {
	if c.phase == leaving && (c.requests.Len() == 0 || c.peerLeft) {
		c.flush()
	}
	if c.phase == flushing && c.offSRQ && !c.marked && c.hub.broken == nil {
		// The marker is flushed after everything else that the QP will complete.
		c.marked = true
		c.add(request{kind: kindMarker}, verbs.OpSend)
		if !c.post() {
			c.hub.fail(c.cause)
		}
	}
	if c.phase == drained {
		c.link.warnOfLeak(c.traits.Path, c.destroy())
	}
	if c.phase == gone {
		c.report()
	}
}

func (c *conn) report() {
	switch sink := c.sink; {
	case sink == nil:
	case c.ended:
		c.sink = nil
		sink.Closed()
	case !c.reported:
		c.reported = true
		sink.Failed(c.failure())
	}
}

// destroy frees the queue pair and gives back what it held of the hub.
func (c *conn) destroy() error {
	c.phase = gone
	if c.offSRQWait != nil {
		c.offSRQWait.Stop()
	}
	c.lane.stop()
	var err error
	if c.qp != nil {
		err = c.qp.Close()
		delete(c.hub.byQPN, c.qpn)
	}
	c.unreserve()
	for c.requests.Len() > 0 {
		c.retire()
	}
	if c.credit.bank != nil {
		c.credit.close()
		c.inbox.vacant += c.credit.reserve
	}
	return errors.Join(err, c.held.free(), c.hub.unseat(c))
}

package qp

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

const (
	// pollBatch is how many completions one crossing fetches.
	pollBatch = 32
	// laterHubScale is how many more connections a hub after the first can seat.
	// Queues cannot grow, and most jobs never fill the first.
	laterHubScale = 8
)

// hub is a completion queue and what its connections share. It seats only as
// many as the queue has room for when every request of theirs is flushed.
type hub struct {
	domain *domain
	sizes

	cq    adapter.CQ
	srq   adapter.SRQ // nil if the device has none
	inbox *inbox      // the SRQ's
	held  holdings

	stage []*buffer // free send buffers; the last is the warmest

	seats      []*conn
	guests     int
	generation uint32
	byQPN      map[verbs.QPN]*conn
	latest     *conn // received the last frame

	backlog []verbs.Completion // fetched, and not yet handled
	armed   bool

	broken     error
	abandoning bool // broken, and its connections have yet to be given up
}

func openHub(d *domain) (*hub, error) {
	h := &hub{domain: d, byQPN: map[verbs.QPN]*conn{}, backlog: make([]verbs.Completion, 0, pollBatch)}
	h.measure()
	if err := h.open(); err != nil {
		return nil, errors.Join(err, h.held.free())
	}
	return h, nil
}

func (h *hub) shares() bool { return h.domain.attr.MaxSRQ > 0 }

// measure fits the queues to the device and the memlock limit.
func (h *hub) measure() {
	d := h.domain
	h.sizes = defaultSizes
	if d.link.SmallestQueues {
		h.sizes = smallestSizes
	}
	if d.hubs > 0 {
		h.completions = (h.completions+1)*laterHubScale - 1
	}
	h.completions = min(h.completions, d.attr.MaxCQE)
	h.sizes = h.within(d.link.System.Memlock().Free())
	if d.link.Strangers {
		h.accesses = 0
	}

	var seats int
	if pool := h.lent + h.slack; h.shares() {
		seats = min((h.completions-pool)/(h.slots()+h.reserve), (d.attr.MaxSRQWR-pool)/h.reserve)
	} else {
		h.sizes = h.private()
		seats = h.completions / (h.slots() + h.reserve + h.lent + h.slack)
	}
	h.seats = make([]*conn, max(1, min(seats, maxSeats)))
}

func (h *hub) open() (err error) {
	d, host := h.domain, h.domain.link.host
	if err := h.checkBudget(); err != nil {
		return err
	}
	if err := h.held.charge(d.link, (h.completions+1)*completionBytes); err != nil {
		return err
	}
	if h.cq, err = d.device.CreateCQ(h.completions); err != nil {
		return err
	}
	h.held.add(h.cq.Close)
	if err := host.Watch(h.cq.FD()); err != nil {
		return err
	}
	h.held.add(func() error {
		host.Unwatch(h.cq.FD())
		return nil
	})

	staging, err := h.held.buffers(d, h.staging, maxFrame, 0)
	if err != nil {
		return err
	}
	for i := range staging {
		h.stage = append(h.stage, &staging[i])
	}
	if !h.shares() {
		return nil
	}
	h.inbox = newInbox(d, h.sizes, kindSharedRecv, 0)
	h.held.add(h.inbox.held.free)
	if h.srq, err = d.pd.CreateSRQ(h.lent + h.slack + len(h.seats)*h.reserve); err != nil {
		return err
	}
	h.held.add(h.srq.Close)
	h.inbox.queue = h.srq
	return h.inbox.grow(h.lent + h.slack)
}

// checkBudget tries for the hub and its first connection together, so that the
// error of a limit that is too low gives the whole need.
func (h *hub) checkBudget() error {
	var trial holdings
	err := trial.charge(h.domain.link, h.firstBytes())
	return errors.Join(err, trial.free())
}

// seat returns a new connection. The hub has a vacancy.
func (h *hub) seat() *conn {
	seat := slices.Index(h.seats, nil)
	h.generation++
	h.guests++
	c := &conn{link: h.domain.link, hub: h, id: ownerID(seat, h.generation)}
	h.seats[seat], c.lane.conn = c, c
	return c
}

// unseat closes the hub after its last connection.
func (h *hub) unseat(c *conn) error {
	h.seats[c.id.seat()] = nil
	if h.latest == c {
		h.latest = nil
	}
	if h.guests--; h.guests > 0 {
		return nil
	}
	d := h.domain
	d.link.hubs = slices.DeleteFunc(d.link.hubs, func(other *hub) bool { return other == h })
	d.hubs--
	return errors.Join(h.held.free(), d.closeIfUnused())
}

func (h *hub) conns() iter.Seq[*conn] {
	return func(yield func(*conn) bool) {
		for _, c := range h.seats {
			if c != nil && !yield(c) {
				return
			}
		}
	}
}

// fetch moves a batch from the queue to the backlog.
func (h *hub) fetch() {
	have := len(h.backlog)
	h.backlog = slices.Grow(h.backlog, pollBatch)
	count, err := h.cq.Poll(h.backlog[have : have+pollBatch])
	if err != nil {
		h.fail(err)
	}
	h.backlog = h.backlog[:have+count]
}

func (h *hub) poll() (busy bool) {
	batch := h.backlog
	if len(batch) == 0 {
		count, err := h.cq.Poll(batch[:pollBatch])
		if err != nil {
			h.fail(err)
		}
		if count == 0 {
			return (h.abandoning || h.latest != nil && h.latest.inbox.hasBatch()) && h.rest()
		}
		batch = batch[:count]
	}
	for i := range batch {
		h.complete(&batch[i])
	}
	h.backlog = batch[:0]
	return true
}

// rest does what has waited for an empty queue.
func (h *hub) rest() (busy bool) {
	if h.abandoning {
		h.abandoning = false
		for c := range h.conns() {
			c.abandon()
		}
		return true
	}
	// Any reply has left by now, so reposting delays nothing.
	h.latest.repost()
	return false
}

func (h *hub) complete(wc *verbs.Completion) {
	id := workID(wc.ID)
	if id.kind() == kindSharedRecv {
		frame := h.inbox.take(id.number())
		if h.latest == nil || h.latest.qpn != wc.QPN {
			h.latest = h.byQPN[wc.QPN]
		}
		if h.latest != nil {
			h.latest.received(wc, frame)
		}
		return
	}
	switch c := h.seats[id.seat()]; {
	case c == nil || c.id != id.owner():
	case id.kind() == kindRecv:
		h.latest = c
		c.received(wc, c.inbox.take(id.number()))
	case id.kind() == kindAccess:
		c.lane.completed(wc)
	default:
		c.sent(wc)
	}
}

// arm reports whether the queue is empty and its next completion will wake the engine.
func (h *hub) arm() bool {
	if h.broken != nil {
		return !h.abandoning
	}
	// mlx5 arms with the count of events taken, so an event is taken first.
	spent, err := h.cq.TakeEvent()
	if err == nil && (spent || !h.armed) {
		err, h.armed = h.cq.Arm(), true
	}
	if err != nil {
		h.fail(err)
	} else if len(h.backlog) == 0 {
		h.fetch() // what came before arming raises no event
	}
	return h.broken == nil && len(h.backlog) == 0
}

// fail gives up a hub whose queues have stopped working. No flush can be
// awaited, so its connections end once what has arrived has been delivered.
func (h *hub) fail(cause error) {
	if h.broken != nil {
		return
	}
	h.broken, h.abandoning = fmt.Errorf("the device or its queues have failed (see dmesg): %w", cause), true
	for c := range h.conns() {
		c.fail(h.broken)
	}
	h.domain.link.host.Wake()
}

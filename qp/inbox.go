package qp

import (
	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

// inbox is a receive queue with its buffers: a hub's SRQ, or one QP's own.
type inbox struct {
	bank

	domain *domain
	queue  adapter.RecvQueue
	kind   kind
	owner  workID
	held   holdings

	buffers []buffer
	idle    []verbs.RecvWR // not posted
	batch   int            // how many idle buffers are worth a crossing
	// vacant counts the buffers of departed peers' reserves. A receive cannot be
	// taken back from an SRQ, so they wait for the next peer.
	vacant int
}

func newInbox(d *domain, s sizes, k kind, owner workID) *inbox {
	return &inbox{lendable: s.lent, domain: d, kind: k, owner: owner, batch: max(s.slack, 1)}
}

// grow adds count buffers, for the next repost.
func (in *inbox) grow(count int) error {
	buffers, err := in.held.buffers(in.domain, count, maxFrame, verbs.AccessLocalWrite)
	for _, b := range buffers {
		in.buffers = append(in.buffers, b)
		in.recycle(uint16(len(in.buffers) - 1))
	}
	return err
}

// join posts a new peer's reserve.
func (in *inbox) join(reserve int) error {
	if in.vacant < reserve {
		if err := in.grow(reserve); err != nil {
			return err
		}
		in.vacant += reserve
	}
	if err := in.repost(); err != nil {
		return err
	}
	in.vacant -= reserve
	return nil
}

// take returns a buffer whose receive has completed. It is valid until the next repost.
func (in *inbox) take(number uint16) []byte {
	in.posted--
	in.recycle(number)
	return in.buffers[number].bytes
}

func (in *inbox) recycle(number uint16) {
	in.idle = append(in.idle, verbs.RecvWR{ID: in.owner.with(in.kind, number), SGE: in.buffers[number].sge})
}

func (in *inbox) hasBatch() bool { return len(in.idle) >= in.batch }

func (in *inbox) repost() error {
	if len(in.idle) == 0 {
		return nil
	}
	posted, err := in.queue.PostRecv(in.idle)
	in.posted += posted
	in.idle = in.idle[:copy(in.idle, in.idle[posted:])]
	return err
}

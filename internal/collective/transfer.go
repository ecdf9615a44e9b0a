package collective

import (
	"context"
	"errors"

	"github.com/ibex-rdma/ibex/rndv"
)

// transfer is a message under way, after the agreement.
type transfer struct {
	request     rndv.Ref // null once it has ended
	peer, bytes int
}

// ticket names a transfer until the next awaitAll.
type ticket int

// noTicket stands for a message that is empty, which both ends leave out.
const noTicket ticket = -1

func (p *part) send(buf []byte, to int) ticket   { return p.start(p.k.Send(buf, to)) }
func (p *part) recv(buf []byte, from int) ticket { return p.start(p.k.Recv(buf, from)) }

func (p *part) start(s rndv.Spec) ticket {
	if p.err != nil || len(s.Buf) == 0 {
		return noTicket
	}
	t := transfer{peer: s.Rank, bytes: len(s.Buf)}
	if t.request, p.err = p.Context.Start(&s); p.err != nil {
		return noTicket
	}
	p.transfers = append(p.transfers, t)
	return ticket(len(p.transfers) - 1)
}

// await waits for a transfer, and reports whether all is still well.
func (p *part) await(i ticket) bool {
	if p.err != nil || i == noTicket || p.transfers[i].request == (rndv.Ref{}) {
		return p.err == nil
	}
	t := &p.transfers[i]
	var status rndv.Status
	ended, err := rndv.One(p.ctx, t.request, rndv.Wait, &status)
	if ended {
		t.request = rndv.Ref{}
	}
	if p.err = err; withdrawn(err) || err == nil && (status.Canceled || status.Bytes != t.bytes) {
		p.err = p.whyWithdrawn(t.peer)
	}
	return p.err == nil
}

func (p *part) awaitAll() {
	for i := range p.transfers {
		if !p.await(ticket(i)) {
			return
		}
	}
	p.transfers = p.transfers[:0]
}

// withdrawn reports the errors of a receive whose message was taken back. As the
// sizes are agreed, a message of another size is one that moved up in its place.
func withdrawn(err error) bool {
	return errors.Is(err, rndv.ErrRetracted) || errors.Is(err, rndv.ErrTruncated)
}

// whyWithdrawn waits for the cause of a cancellation. A peer cancels its
// messages before it says why, and the cause then fails any receive.
func (p *part) whyWithdrawn(peer int) error {
	for {
		recv := p.k.Recv(nil, peer)
		if err := p.Context.Do(p.ctx, &recv, new(rndv.Status)); err != nil && !withdrawn(err) {
			return err
		}
	}
}

// cancelAll takes back the buffers of the transfers that have not ended.
func (p *part) cancelAll() {
	for _, t := range p.transfers {
		_ = rndv.Cancel(t.request) // fails only for a stale request
	}
	for _, t := range p.transfers {
		_, _ = rndv.One(context.Background(), t.request, rndv.Wait, new(rndv.Status)) // the collective has failed already
	}
	clear(p.transfers)
	p.transfers = p.transfers[:0]
}

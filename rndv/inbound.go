package rndv

import (
	"fmt"
	"slices"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/reqtable"
)

// sink is a peer as its link sees it. Nothing that it calls may call the link.
type sink peer

func (s *sink) Frame(frame []byte) {
	p := (*peer)(s)
	p.stats.FramesReceived++
	if p.gone != nil || p.violation != nil {
		return
	}
	for len(frame) > 0 {
		h, size := wire.Peek(frame)
		err := wire.ErrMalformed
		if h.Kind == wire.Eager && int(h.Channel) < len(p.inbound) {
			err = p.inbound[h.Channel].onEager(int(h.Word), frame[wire.HeaderSize:size])
		} else if size > 0 {
			err = p.handle(h, frame[wire.HeaderSize:size])
		}
		if err != nil {
			p.violation = protocolError("%w", err)
			p.markBusy()
			return
		}
		frame = frame[size:]
	}
	if p.gotClose {
		p.markBusy()
	}
}

func (s *sink) Moved(t link.Token) {
	if p := (*peer)(s); p.gone == nil {
		p.moved(p.engine.ops.Lookup(reqtable.Handle(t)))
	}
}

func (s *sink) Moving() { (*peer)(s).stir() }

func (s *sink) Failed(err error) {
	s.linkErr = fmt.Errorf("the %s link failed: %w", s.route.Link, err)
	(*peer)(s).stopWriting()
	(*peer)(s).markBusy()
}

func (s *sink) Closed() {
	s.conn = nil
	(*peer)(s).markBusy()
}

// handle acts on any record but a valid Eager. An error means that the peer broke the protocol.
func (p *peer) handle(h wire.Header, body []byte) error {
	if p.engine.cfg.Strangers {
		return p.byteStream.handle(h, body)
	}
	switch h.Kind {
	case wire.Eager, wire.Offer, wire.Revoke:
		switch {
		case int(h.Channel) >= len(p.inbound):
			return fmt.Errorf("channel %d is not bound", h.Channel)
		case h.Kind == wire.Revoke:
			return p.inbound[h.Channel].context.onRevoke(h.Word, body)
		}
		return p.inbound[h.Channel].onOffer(int(h.Word), body)
	case wire.Bind:
		return p.onBind(h.Channel, body)
	case wire.Credit:
		if h.Word > uint64(eagerWindow-p.credit) {
			return fmt.Errorf("%d bytes of credit came back, more than was spent", h.Word)
		}
		p.credit += int(h.Word)
		p.markBusy()
		return nil
	case wire.Flush:
		p.note(wire.Header{Kind: wire.Finish, Word: h.Word}, nil)
		return nil
	case wire.Retract:
		p.onRetract(reqtable.Handle(h.Word))
		return nil
	case wire.Claim, wire.Refuse, wire.Commit, wire.Data, wire.Written, wire.Finish:
		return p.handleTransfer(h, body)
	case wire.Get, wire.Put, wire.Add, wire.CompareSwap, wire.Answer, wire.Mend:
		return p.remoteMemory().handle(h, body)
	}
	return fmt.Errorf("record of unknown kind %d", h.Kind)
}

func (p *peer) onBind(id wire.Channel, body []byte) error {
	name, err := wire.ParseName(body)
	if err != nil {
		return err
	}
	if int(id) > len(p.inbound) {
		return fmt.Errorf("channel %d is bound out of turn", id)
	}
	if id >= maxChannels || len(p.early) == maxChannels {
		return errTooManyChannels
	}
	c := p.engine.contextNamed(name)
	ch := c.channels[p]
	if ch == nil {
		rank := slices.Index(c.members, p.id)
		if rank < 0 && c.members != nil {
			return fmt.Errorf("channel %d is for a communicator of which the peer is no member", id)
		}
		ch = c.newChannel(p, rank)
	}
	if int(id) == len(p.inbound) {
		p.inbound = append(p.inbound, nil)
	}
	p.inbound[id] = ch
	return nil
}

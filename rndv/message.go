package rndv

import (
	"errors"
	"math"
	"math/bits"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/reqtable"
)

// message is an offer, or an eager message that came before its receive.
type message struct {
	nodes   [4]node[message] // one for each pattern that matches it; the last two are AnySource's
	channel *channel
	tag     int
	size    int
	payload []byte

	send     reqtable.Handle // the sender's op, if this is an offer
	receiver *op             // the receive that matched the offer
	lost     error           // why the offer can no longer be claimed
}

func (m *message) offered() bool { return m.send != 0 }

func (m *message) status() Status { return Status{Source: m.channel.rank, Tag: m.tag, Bytes: m.size} }

func (m *message) unlink() {
	for i := range m.nodes {
		m.nodes[i].unlink()
	}
}

// lose marks an offer whose sender is gone. It keeps its place for receives that
// name that sender, or the next message would arrive in its stead. Those from any
// source must not fail for one, and so pass it by.
func (m *message) lose(cause error) {
	m.lost = cause
	m.nodes[2].unlink()
	m.nodes[3].unlink()
}

// loss is the error of a lost offer. It names the sender only now, since an offer
// can come before its context is opened and has ranks.
func (m *message) loss() error {
	if errors.Is(m.lost, ErrRetracted) {
		return m.lost
	}
	return m.channel.peerError()
}

// discard drops a message that no receive will take, and tells its sender.
func (e *Engine) discard(m *message) {
	m.unlink()
	ch, p := m.channel, m.channel.peer
	ch.noteTaken(ch.queue(m.tag), m.tag, math.MaxUint64)
	if !m.offered() {
		p.refund(m.size)
	} else if m.lost == nil {
		delete(p.offersIn, m.send)
		p.note(wire.Header{Kind: wire.Refuse, Word: uint64(m.send)}, nil)
	}
	e.messages.put(m)
}

// messagePool recycles messages with their payloads, whose capacities are
// powers of two. It keeps at most one peer's worth of eager credit.
type messagePool struct {
	classes [25][]*message
	bytes   int
}

func sizeClass(size int) int { return bits.Len(uint(max(size, 16) - 1)) }

func (p *messagePool) get(size int) *message {
	class := sizeClass(size)
	spare := p.classes[class]
	if len(spare) == 0 {
		m := &message{payload: make([]byte, size, 1<<class)}
		for i := range m.nodes {
			m.nodes[i].owner = m
		}
		return m
	}
	m := spare[len(spare)-1]
	spare[len(spare)-1] = nil
	p.classes[class] = spare[:len(spare)-1]
	p.bytes -= eagerCost(cap(m.payload))
	m.payload = m.payload[:size]
	return m
}

// put takes a message that is in no queue.
func (p *messagePool) put(m *message) {
	if p.bytes >= eagerWindow {
		return
	}
	m.channel, m.send, m.receiver, m.lost = nil, 0, nil, nil
	p.bytes += eagerCost(cap(m.payload))
	class := sizeClass(cap(m.payload))
	p.classes[class] = append(p.classes[class], m)
}

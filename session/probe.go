package session

import (
	"context"
	"fmt"

	"github.com/ibex-rdma/ibex/internal/memcheck"
	"github.com/ibex-rdma/ibex/rndv"
)

// Probe waits for a message that matches source and tag, and returns its source,
// tag and size without receiving it. Another goroutine may then receive it
// first; MatchProbe prevents that.
func (c *Comm) Probe(ctx context.Context, source, tag int) (Status, error) {
	_, status, _, err := c.probe(ctx, rndv.Probe, source, tag, true)
	return status, err
}

// TryProbe is a Probe that does not wait.
func (c *Comm) TryProbe(source, tag int) (status Status, found bool, err error) {
	_, status, found, err = c.probe(context.Background(), rndv.Probe, source, tag, false)
	return status, found, err
}

// MatchProbe is a Probe that takes the message, so that only the Message that it
// returns can receive it.
func (c *Comm) MatchProbe(ctx context.Context, source, tag int) (Message, Status, error) {
	m, status, _, err := c.probe(ctx, rndv.MatchOnly, source, tag, true)
	return m, status, err
}

// TryMatchProbe is a MatchProbe that does not wait.
func (c *Comm) TryMatchProbe(source, tag int) (m Message, status Status, found bool, err error) {
	return c.probe(context.Background(), rndv.MatchOnly, source, tag, false)
}

func (c *Comm) probe(ctx context.Context, kind rndv.Kind, source, tag int, wait bool) (Message, Status, bool, error) {
	if err := c.enter(nil, memcheck.Read); err != nil {
		return Message{}, EmptyStatus(), false, err
	}
	defer c.session.gate.Leave()
	taken, status, found, err := c.context.Probe(ctx, spec(kind, nil, source, tag), wait)
	if !found {
		return Message{}, status, false, err
	}
	return Message{c, taken}, status, true, nil
}

// Message is a message that [Comm.MatchProbe] has taken. It can be received
// once, through any copy; after that it is stale.
type Message struct {
	comm  *Comm
	taken rndv.Ref
}

// Recv receives the message into buf.
func (m Message) Recv(ctx context.Context, buf []byte) (Status, error) {
	if err := m.enter(buf); err != nil {
		return EmptyStatus(), err
	}
	defer m.comm.session.gate.Leave()
	return rndv.Receive(ctx, m.taken, buf)
}

// Irecv starts a Recv.
func (m Message) Irecv(buf []byte) (Request, error) {
	if err := m.enter(buf); err != nil {
		return Request{}, err
	}
	defer m.comm.session.gate.Leave()
	r, err := rndv.StartReceive(m.taken, buf)
	return Request(r), err
}

func (m Message) enter(buf []byte) error {
	if m.comm == nil {
		return errNoMessage
	}
	return m.comm.enter(buf, memcheck.Write)
}

var errNoMessage = fmt.Errorf("%w: the zero Message holds nothing; take one with MatchProbe", ErrInvalid)

package session

import (
	"context"

	"github.com/ibex-rdma/ibex/internal/memcheck"
	"github.com/ibex-rdma/ibex/rndv"
)

// Wildcards for a receive or a probe.
const (
	AnySource = rndv.AnySource
	AnyTag    = rndv.AnyTag
)

// Send sends buf to rank dest with a tag of 0 or more. Success means that buf is
// free again; Finalize or Disconnect tells that the message arrived. A large
// message, or one to a peer that already stores many, waits for its receive.
//
// If ctx ends first, the message is never delivered, unless its transfer had
// begun: that is then finished, and Send succeeds.
func (c *Comm) Send(ctx context.Context, buf []byte, dest, tag int) error {
	return c.do(ctx, rndv.Send, buf, dest, tag, new(Status))
}

// SendSync is a Send that succeeds only once a receive has matched the message.
func (c *Comm) SendSync(ctx context.Context, buf []byte, dest, tag int) error {
	return c.do(ctx, rndv.SendSync, buf, dest, tag, new(Status))
}

// Recv receives into buf the first message that matches source and tag. The
// messages of one sender match in the order in which they were sent. If ctx ends
// before a match, no message is consumed. After any error but [ErrTruncated],
// what buf holds is unspecified.
func (c *Comm) Recv(ctx context.Context, buf []byte, source, tag int) (status Status, err error) {
	err = c.do(ctx, rndv.Recv, buf, source, tag, &status)
	return status, err
}

// SendRecv sends and receives at once, so that it cannot deadlock against
// another SendRecv. It returns the receive's status. The buffers must not overlap.
func (c *Comm) SendRecv(ctx context.Context, out []byte, dest, sendTag int, in []byte, source, recvTag int) (Status, error) {
	if err := c.checkMemory(out, memcheck.Read); err != nil {
		return EmptyStatus(), err
	}
	if err := c.enter(in, memcheck.Write); err != nil {
		return EmptyStatus(), err
	}
	defer c.session.gate.Leave()
	return c.context.Exchange(ctx, spec(rndv.Send, out, dest, sendTag), spec(rndv.Recv, in, source, recvTag))
}

// Isend starts a Send. buf must not change until the request completes.
func (c *Comm) Isend(buf []byte, dest, tag int) (Request, error) {
	return c.start(rndv.Send, buf, dest, tag)
}

// IsendSync starts a SendSync. buf must not change until the request completes.
func (c *Comm) IsendSync(buf []byte, dest, tag int) (Request, error) {
	return c.start(rndv.SendSync, buf, dest, tag)
}

// Irecv starts a Recv. buf must not be used until the request completes.
func (c *Comm) Irecv(buf []byte, source, tag int) (Request, error) {
	return c.start(rndv.Recv, buf, source, tag)
}

// SendInit returns an inactive persistent request, each Start of which is an Isend.
func (c *Comm) SendInit(buf []byte, dest, tag int) (Request, error) {
	return c.persist(spec(rndv.Send, buf, dest, tag))
}

// SendSyncInit returns an inactive persistent request, each Start of which is an IsendSync.
func (c *Comm) SendSyncInit(buf []byte, dest, tag int) (Request, error) {
	return c.persist(spec(rndv.SendSync, buf, dest, tag))
}

// RecvInit returns an inactive persistent request, each Start of which is an Irecv.
func (c *Comm) RecvInit(buf []byte, source, tag int) (Request, error) {
	return c.persist(spec(rndv.Recv, buf, source, tag))
}

func spec(kind rndv.Kind, buf []byte, rank, tag int) rndv.Spec {
	return rndv.Spec{Kind: kind, Buf: buf, Rank: rank, Tag: tag}
}

func (c *Comm) do(ctx context.Context, kind rndv.Kind, buf []byte, rank, tag int, status *Status) error {
	if c.guarded(buf) {
		if err := c.enter(buf, kind == rndv.Recv); err != nil {
			*status = EmptyStatus()
			return err
		}
	}
	err := c.context.Do(ctx, &rndv.Spec{Kind: kind, Buf: buf, Rank: rank, Tag: tag}, status)
	c.session.gate.Leave()
	return err
}

func (c *Comm) start(kind rndv.Kind, buf []byte, rank, tag int) (Request, error) {
	if c.guarded(buf) {
		if err := c.enter(buf, kind == rndv.Recv); err != nil {
			return Request{}, err
		}
	}
	r, err := c.context.Start(&rndv.Spec{Kind: kind, Buf: buf, Rank: rank, Tag: tag})
	c.session.gate.Leave()
	return Request(r), err
}

func (c *Comm) persist(s rndv.Spec) (Request, error) {
	if err := c.enter(s.Buf, s.Kind == rndv.Recv); err != nil {
		return Request{}, err
	}
	defer c.session.gate.Leave()
	r, err := c.context.Persist(s)
	return Request(r), err
}

// guarded reports whether enter has anything to do.
func (c *Comm) guarded(buf []byte) bool {
	return c.session.gate != nil || c.allocOnly.Load() || !memcheck.Known(buf)
}

// enter admits a call that uses buf. The caller then leaves the gate.
func (c *Comm) enter(buf []byte, use memcheck.Use) error {
	if err := c.checkMemory(buf, use); err != nil {
		return err
	}
	return c.session.gate.Enter()
}

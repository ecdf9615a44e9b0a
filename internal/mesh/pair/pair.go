// Package pair turns an authenticated channel into a link.Connection: the two
// ends try their links in step and agree on each outcome. It knows nothing of
// jobs, so anything that has a channel can use it.
package pair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/link"
)

// End is one side of a negotiation.
type End struct {
	Channel *channel.Channel
	// Links are those that we may use, best first.
	Links []link.Link
	// Host is the engine's lock, held to cut a connection that is not wanted.
	Host sync.Locker
	// Leader is true at exactly one end, whose order of links counts.
	Leader bool
	// Socket is Redial at the end that dialled, and Tickets.Await at the other.
	Socket SocketFunc
}

// Negotiate connects the best link that works at both ends, while the peer does
// the same. The connection then owns the channel. On failure the channel is
// closed, and if ctx has ended the peer is told its cause.
func (e End) Negotiate(ctx context.Context) (link.Connection, error) {
	c, err := e.choose(ctx)
	switch {
	case ctx.Err() != nil:
		if err == nil {
			e.cut(c.Conn)
		}
		err = context.Cause(ctx)
		e.Channel.Refuse(err)
	case err != nil:
		e.Channel.Refuse(errors.New(err.Error())) // as text: it is not our session's cause
	default:
		return c, nil
	}
	return link.Connection{}, err
}

func (e End) choose(ctx context.Context) (link.Connection, error) {
	var ours, theirs []string
	for _, l := range e.Links {
		ours = append(ours, l.Name())
	}
	if err := e.Channel.SendValue(channel.Offer, ours); err != nil {
		return link.Connection{}, err
	}
	if err := e.Channel.Expect(ctx, channel.Offer, &theirs); err != nil {
		return link.Connection{}, lost(err)
	}

	var passed []string // why each link so far is not used
	for _, name := range e.order(ours, theirs) {
		var why string
		switch i := slices.Index(ours, name); {
		case i < 0:
			why = "not enabled here (IBEX_LINK)"
		case !slices.Contains(theirs, name):
			why = "not enabled at the peer (IBEX_LINK)"
		default:
			conn, failure, err := e.try(ctx, e.Links[i])
			if err != nil {
				return link.Connection{}, lost(err)
			}
			if conn != nil {
				return link.Connection{Conn: conn, Control: control{e.Channel}, Link: name, Reason: reason(passed)}, nil
			}
			why = failure
		}
		passed = append(passed, name+": "+why)
	}
	return link.Connection{}, fmt.Errorf("no link reaches the peer (%s)", strings.Join(passed, "; "))
}

// order lists each end's links once. The links that both have come in the
// leader's order; one that only the other end has comes as early as it is there,
// so that the reason accounts for it.
func (e End) order(ours, theirs []string) []string {
	leader, follower := theirs, ours
	if e.Leader {
		leader, follower = ours, theirs
	}
	var order []string
	for i, name := range slices.Concat(leader, follower) {
		switch {
		case slices.Contains(order, name):
		case i < len(leader):
			order = append(order, name)
		default:
			order = slices.Insert(order, min(i-len(leader), len(order)), name)
		}
	}
	return order
}

func reason(passed []string) string {
	if len(passed) == 0 {
		return "first choice"
	}
	return "best that works (" + strings.Join(passed, "; ") + ")"
}

func (e End) cut(c link.Conn) {
	e.Host.Lock()
	defer e.Host.Unlock()
	c.Cut()
}

// lost explains a channel that failed without a word from the peer.
func lost(err error) error {
	if channel.HungUp(err) {
		return fmt.Errorf("the peer's process has gone: %w", err)
	}
	return err
}

// control is what remains of the channel once a link is chosen.
type control struct{ ch *channel.Channel }

func (c control) Send(msg []byte) error {
	if len(msg) > link.MaxControl {
		return fmt.Errorf("a control message of %d bytes is over the limit of %d", len(msg), link.MaxControl)
	}
	return c.ch.Post(channel.Message{Kind: channel.Control, Body: msg})
}

func (c control) Recv() ([]byte, error) {
	m, err := c.ch.Recv(context.Background(), link.MaxControl)
	if err == nil {
		err = m.Decode(channel.Control, nil)
	}
	if err != nil {
		return nil, lost(err)
	}
	return m.Body, nil
}

func (c control) Close() error { return c.ch.Close() }

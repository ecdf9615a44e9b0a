package channel

import (
	"encoding/json"
	"errors"

	"github.com/ibex-rdma/ibex/link"
)

// RefusedError is the reason that a peer gave for hanging up. It wraps
// link.ErrPeerClosed or a *link.AbortError if the peer's reason did.
type RefusedError struct {
	Text   string
	Closed bool             `json:",omitempty"`
	Abort  *link.AbortError `json:",omitempty"`
}

func (r *RefusedError) Error() string { return r.Text }

func (r *RefusedError) Unwrap() error {
	switch {
	case r.Abort != nil:
		return r.Abort
	case r.Closed:
		return link.ErrPeerClosed
	}
	return nil
}

// Refuse tells the peer why, and closes the channel.
func (c *Channel) Refuse(cause error) {
	r := RefusedError{Text: Clip(cause.Error()), Closed: errors.Is(cause, link.ErrPeerClosed)}
	if abort, ok := errors.AsType[*link.AbortError](cause); ok {
		r.Abort = &link.AbortError{Rank: abort.Rank, Text: Clip(abort.Text)}
	}
	body, _ := json.Marshal(r)
	_ = c.Post(Message{Kind: farewell, Body: body})
	c.Close()
}

// Clip shortens text so that two such fit in a message, however they are escaped.
func Clip(text string) string { return text[:min(len(text), MaxBody/16)] }

func parseRefusal(m Message) error {
	r := new(RefusedError)
	if err := m.Decode(farewell, r); err != nil {
		return err
	}
	return r
}

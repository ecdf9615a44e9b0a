package rndv

// The bounds on what communicators and the protocol's own records can hold.

import (
	"fmt"
	"slices"
)

const (
	// maxContexts is the limit on contexts that are open, or revoked and still kept.
	maxContexts = 1 << 16
	// maxChannels is the limit on a peer's channel numbers, and on the contexts
	// that it uses before they are opened here. It leaves room for maxContexts
	// and a window of eager messages whose contexts the peer has freed.
	maxChannels = 1 << 17
	// maxNotes is the limit, in bytes, on notes that a peer leaves unread. The
	// answers to all that it may have under way come to far less.
	maxNotes = 16 << 20
	// patientRevocations is how many freed contexts wait for members to connect
	// of their own accord, to tell them of a failed collective.
	patientRevocations = 64
)

// ErrTooManyComms is documented by package session.
var ErrTooManyComms = fmt.Errorf("ibex: the session has %d communicators, which is the limit; free some", maxContexts)

var (
	errTooManyChannels = fmt.Errorf("it uses more than %d communicators at once, or ahead of this rank", maxChannels)
	errNotesUnread     = protocolError("it has left more than %d bytes of the protocol's records unread", maxNotes)
)

// trimNotes lets go of the notes that have left, once they are the greater part.
func (p *peer) trimNotes() {
	if p.notesSent > len(p.notes)/2 {
		p.notes, p.notesSent = slices.Delete(p.notes, 0, p.notesSent), 0
	}
}

// drop forgets a context that has settled. It may be called again.
func (c *Context) drop() {
	e := c.engine
	if e.contexts[c.name] == c {
		delete(e.contexts, c.name)
		delete(e.revoked, c)
		e.opened--
	}
	c.unbind()
}

// keepRevoked holds a settled context for the members that have not heard of its
// failure, since they may yet wait for this one. Past a few such, it calls them.
func (c *Context) keepRevoked() {
	e := c.engine
	if c.allTold() || e.contexts[c.name] != c {
		c.drop()
		return
	}
	if e.revoked[c] = struct{}{}; len(e.revoked) > patientRevocations {
		for _, id := range c.members[c.told:] {
			if e.unreached(id) {
				e.peer(id).connect()
			}
		}
	}
}

// allTold reports whether every other member has been sent the revocation, or is gone.
func (c *Context) allTold() bool {
	for c.told < len(c.members) && !c.engine.unreached(c.members[c.told]) {
		c.told++
	}
	return c.told == len(c.members)
}

func (e *Engine) unreached(id PeerID) bool {
	if p := e.peers[id]; p != nil {
		return id != e.cfg.Self && p.awaitingConnection()
	}
	return id != e.cfg.Self && !id.Guest()
}

// dropTold follows a new connection, or the failure to make one.
func (e *Engine) dropTold() {
	for c := range e.revoked {
		if c.allTold() {
			c.drop()
		}
	}
}

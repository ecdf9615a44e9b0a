package rndv

import (
	"slices"
	"time"

	"github.com/ibex-rdma/ibex/internal/wire"
)

// A guest is a peer from outside the job. Its connection lasts only as long as
// some context has it as a member, and then the engine forgets it, so a service
// may see any number come and go. A guest's abort ends only its own connection.

const firstGuest PeerID = 1 << 30

// Guest reports whether id came from NewGuest, and so is no world rank.
func (id PeerID) Guest() bool { return id >= firstGuest }

// WorldRank returns the peer's rank in the job, or Undefined for a guest.
func (id PeerID) WorldRank() int {
	if id.Guest() {
		return Undefined
	}
	return int(id)
}

// maxGuestFailures bounds what teardown reports of guests that are long gone.
const maxGuestFailures = 8

type guestState struct {
	memberships int
	families    map[wire.Family][]PeerID // of the contexts that it has been in, with their members
	leaving     bool                     // its last context has gone
	reported    bool                     // it was gone by then, so the program has seen that or did not care
	linger      *time.Timer
	byteStream  *Stream // of a stranger
}

// NewGuest names a peer that the caller will put in a context and then Attach.
// If it is in none by then, Attach hangs up.
func (e *Engine) NewGuest() PeerID {
	e.lock()
	defer e.unlock()
	p := e.peer(firstGuest + e.guests)
	e.guests++
	p.dialed, p.families = true, map[wire.Family][]PeerID{}
	return p.id
}

// hasLeft reports whether id is a guest whose last context has gone.
func (e *Engine) hasLeft(id PeerID) bool {
	return id.Guest() && (e.peers[id] == nil || e.peers[id].leaving)
}

// eachGuest visits the guests among the context's members.
func (c *Context) eachGuest(f func(*peer)) {
	if c.engine.guests == 0 {
		return
	}
	for _, id := range c.members {
		if id.Guest() {
			f(c.engine.peers[id])
		}
	}
}

func (c *Context) holdGuests() {
	c.holdsGuests = true
	c.eachGuest(func(p *peer) {
		p.memberships++
		p.families[c.name.Family] = c.members
	})
}

func (c *Context) releaseGuests() {
	if !c.holdsGuests {
		return
	}
	c.holdsGuests = false
	c.eachGuest(func(p *peer) {
		if p.memberships--; p.memberships == 0 {
			p.leaving, p.reported = true, p.gone != nil
			p.markBusy()
		}
	})
}

// advanceLeave bounds the wait for a leaving guest, and forgets one that has left.
func (p *peer) advanceLeave() {
	e := p.engine
	if !p.answered || e.peers[p.id] == nil {
		return
	}
	if p.control != nil && !p.closed {
		if p.linger == nil {
			p.linger = time.AfterFunc(e.cfg.Linger, func() { e.locked(func() { p.dismiss(ErrLinger) }) })
		}
		return
	}
	if p.linger != nil {
		p.linger.Stop()
	}
	if err := p.doubt(); err != nil && (!p.reported || p.undelivered != nil) {
		e.noteGuestFailure(err)
	}
	if p.control != nil {
		e.departed[p.route.Link] = e.departed[p.route.Link].plus(p.stats)
	}
	delete(e.peers, p.id)
	for family, members := range p.families {
		// Its ordinal is what tells a late message from an early one.
		if !slices.ContainsFunc(members, e.maySend) {
			delete(e.families, family)
		}
	}
	for c := range p.early {
		if delete(c.channels, p); len(c.channels) == 0 {
			delete(e.contexts, c.name)
		}
	}
}

// maySend reports whether id is another process, from which something can still come.
func (e *Engine) maySend(id PeerID) bool {
	return id != e.cfg.Self && (!id.Guest() || e.peers[id] != nil)
}

func (e *Engine) noteGuestFailure(err error) {
	if len(e.failures) < maxGuestFailures {
		e.failures = append(e.failures, err)
	}
}

func (s Stats) plus(t Stats) Stats {
	return Stats{
		s.MessagesSent + t.MessagesSent, s.MessagesReceived + t.MessagesReceived,
		s.BytesSent + t.BytesSent, s.BytesReceived + t.BytesReceived,
		s.FramesSent + t.FramesSent, s.FramesReceived + t.FramesReceived,
	}
}

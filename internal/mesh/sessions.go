package mesh

import (
	"crypto/sha256"
	"errors"

	"github.com/ibex-rdma/ibex/link"
)

// A nameID is the hash of a session's name, which may be of any length.
type nameID [16]byte

// A sessionID is the same in every process for sessions that pair.
type sessionID struct {
	Name    nameID
	Ordinal uint64
}

// sessions knows the state of every session that was or will be. One that was
// opened and is not open has closed, so only an abort needs a record.
type sessions struct {
	opened  map[nameID]uint64 // how many of each name
	open    map[sessionID]*Port
	aborted map[sessionID]error
	added   chan struct{} // closed and replaced by add
}

func newSessions() sessions {
	return sessions{
		opened: map[nameID]uint64{}, open: map[sessionID]*Port{}, aborted: map[sessionID]error{},
		added: make(chan struct{}),
	}
}

func (s *sessions) add(name string, p *Port) sessionID {
	sum := sha256.Sum256([]byte(name))
	id := sessionID{Name: nameID(sum[:])}
	id.Ordinal = s.opened[id.Name]
	s.opened[id.Name]++
	s.open[id] = p
	close(s.added)
	s.added = make(chan struct{})
	return id
}

func (s *sessions) remove(id sessionID, cause error) {
	delete(s.open, id)
	if _, aborted := errors.AsType[*link.AbortError](cause); aborted {
		s.aborted[id] = cause
	}
}

// find returns an open session's port, a closed one's cause, or neither.
func (s *sessions) find(id sessionID) (*Port, error) {
	switch {
	case s.open[id] != nil || id.Ordinal >= s.opened[id.Name]:
		return s.open[id], nil
	case s.aborted[id] != nil:
		return nil, s.aborted[id]
	}
	return nil, link.ErrPeerClosed
}

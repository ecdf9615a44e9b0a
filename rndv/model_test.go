package rndv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
)

// idSize is the length of the number that starts every message.
const idSize = 4

// noise supplies the rest, from an offset that the number gives.
var noise = func() []byte {
	b := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

func noiseFor(id, size int) []byte { return noise[id*61%(len(noise)/2):][:size] }

// poison overwrites a buffer as soon as it is the program's again.
var poison = bytes.Repeat([]byte{0xdb}, len(noise)/2)

// action is one send or receive, as the program saw it.
type action struct {
	Spec
	self, family int
	id, size     int // of a send

	// It took its place in matching between these two ticks, and ended at the third.
	begun, placed, ended int64
	status               Status
	unseen               bool // its request was freed

	partner *action
}

func (a *action) succeeded() bool {
	return a.ended != 0 && !a.status.Canceled && (a.status.Err == nil || errors.Is(a.status.Err, ErrTruncated))
}

func (a *action) matches(send *action) bool {
	return a.family == send.family && a.self == send.Rank &&
		(a.Rank == AnySource || a.Rank == send.self) && (a.Tag == AnyTag || a.Tag == send.Tag)
}

// model records a history, and judges it by the rules of matching.
type model struct {
	t     *testing.T
	clock atomic.Int64

	mu              sync.Mutex
	sends, receives []*action
}

func (m *model) tick() int64 { return m.clock.Add(1) }

// begin records an action that is about to start, and fills a send's buffer.
func (m *model) begin(self, family int, s Spec) *action {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := &action{Spec: s, self: self, family: family, begun: m.tick()}
	if !s.Kind.sends() {
		m.receives = append(m.receives, a)
		return a
	}
	a.id, a.size = len(m.sends), len(s.Buf)
	m.sends = append(m.sends, a)
	binary.LittleEndian.PutUint32(s.Buf, uint32(a.id))
	copy(s.Buf[idSize:], noiseFor(a.id, a.size-idSize))
	return a
}

// end records an outcome, and poisons the buffer.
func (m *model) end(a *action, status Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a.status, a.ended = status, m.tick()
	if a.placed == 0 {
		a.placed = a.ended
	}
	if !a.Kind.sends() && a.succeeded() {
		m.identify(a)
	}
	copy(a.Buf, poison)
}

// identify finds the send behind a receive, and checks that it came whole and once.
func (m *model) identify(r *action) {
	id := int(binary.LittleEndian.Uint32(r.Buf))
	if id >= len(m.sends) {
		m.t.Errorf("rank %d received %+v, which nobody sent", r.self, r.status)
		return
	}
	s := m.sends[id]
	n := min(s.size, len(r.Buf))
	switch {
	case s.partner != nil:
		m.t.Errorf("message %d was received twice", id)
	case !r.matches(s):
		m.t.Errorf("message %d went to a receive that does not match it", id)
	case r.status.Source != s.self || r.status.Tag != s.Tag || r.status.Bytes != n || (r.status.Err != nil) != (n < s.size):
		m.t.Errorf("message %d of %d bytes, from rank %d with tag %d, has the status %+v", id, s.size, s.self, s.Tag, r.status)
	case !bytes.Equal(r.Buf[idSize:n], noiseFor(id, n-idSize)):
		m.t.Errorf("message %d was corrupted", id)
	}
	s.partner, r.partner = r, s
}

// check judges the finished history. intact says whether the connection between
// two ranks was safe from faults, so that it lost nothing.
func (m *model) check(intact func(a, b int) bool) {
	for _, r := range m.receives {
		if !bytes.Equal(r.Buf, poison[:len(r.Buf)]) {
			m.t.Errorf("a buffer was written after its receive ended with %+v", r.status)
		}
	}
	for _, s := range m.sends {
		r := s.partner
		if r == nil {
			continue
		}
		if s.status.Canceled || s.status.Err != nil && !is[*PeerError](s.status.Err) {
			m.t.Errorf("message %d was received, though its send ended with %+v", s.id, s.status)
		}
		if s.Kind == SendSync && s.succeeded() && s.ended < r.begun {
			m.t.Errorf("the synchronous send of message %d ended before its receive began", s.id)
		}
		for _, first := range m.sends[:s.id] {
			switch {
			case first.self != s.self || first.placed > s.begun || !r.matches(first):
			case first.partner != nil && r.placed < first.partner.begun:
				m.t.Errorf("message %d overtook message %d", s.id, first.id)
			case first.partner == nil && first.succeeded() && intact(s.self, s.Rank):
				m.t.Errorf("message %d was received, and message %d before it skipped", s.id, first.id)
			}
		}
	}
}

// checkAllReceived is for a history in which every rank kept receiving.
func (m *model) checkAllReceived() {
	for _, s := range m.sends {
		if s.partner == nil && (s.unseen || s.succeeded()) {
			m.t.Errorf("message %d was sent and never received", s.id)
		}
	}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

package rndv

import (
	"context"
	"time"
)

// direction is the state of a stream's reads, or of its writes.
type direction struct {
	waiters []*waiter
	ended   bool // by CloseWrite

	deadline time.Time // zero for none
	timer    *time.Timer
	expired  bool // kept by timer, so that no call reads the clock
}

// wait blocks until there is a reason to look at the stream again.
func (s *Stream) wait(d *direction) {
	w := s.engine.newWaiter()
	d.waiters = append(d.waiters, w)
	_ = s.engine.block(context.Background(), w)
}

// stir makes every waiting call look again. A nil stream has none.
func (s *Stream) stir() {
	if s != nil {
		s.engine.wakeAll(&s.reading.waiters)
		s.engine.wakeAll(&s.writing.waiters)
	}
}

// interrupt is stir that also takes back a piece which waits for the link, if d is for writes.
func (s *Stream) interrupt(d *direction) {
	if d == &s.writing && s.sending != nil {
		s.engine.cancel(s.sending, nil)
	}
	s.stir()
}

// SetReadDeadline bounds Reads, pending and future. The zero time means no bound.
func (s *Stream) SetReadDeadline(t time.Time) error {
	return s.whileOpen(func() { s.setDeadline(&s.reading, t) })
}

// SetWriteDeadline does the same for Writes.
func (s *Stream) SetWriteDeadline(t time.Time) error {
	return s.whileOpen(func() { s.setDeadline(&s.writing, t) })
}

func (s *Stream) setDeadline(d *direction, t time.Time) {
	if d.timer != nil {
		d.timer.Stop()
	}
	if d.deadline, d.expired = t, false; !t.IsZero() {
		s.checkDeadline(d)
	}
}

// checkDeadline goes by the clock, since a timer may fire for an earlier deadline.
func (s *Stream) checkDeadline(d *direction) {
	switch left := time.Until(d.deadline); {
	case d.deadline.IsZero():
	case left <= 0:
		d.expired = true
		s.interrupt(d)
	case d.timer != nil:
		d.timer.Reset(left)
	default:
		d.timer = time.AfterFunc(left, func() {
			s.engine.lock()
			defer s.engine.unlock()
			s.checkDeadline(d)
		})
	}
}

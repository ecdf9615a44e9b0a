// Package notice holds back the events that arise outside a link's Poll, since
// only Poll may call a sink. Everything here runs under the engine's lock.
package notice

import "github.com/ibex-rdma/ibex/link"

// Board is one link's undelivered Closed events, and its promise of a wake-up.
type Board struct {
	Notifier link.Notifier

	armed  bool
	closed []link.Sink
}

// Arm promises a wake-up for the next Rouse, or returns false if Deliver has work.
func (b *Board) Arm() bool {
	b.armed = len(b.closed) == 0
	return b.armed
}

// Rouse wakes an engine that may have gone to sleep before there was more to do
// or to wait for.
func (b *Board) Rouse() {
	if b.armed {
		b.armed = false
		b.Notifier.Wake()
	}
}

// Closed queues that event for sink, which is nil if the connection never started.
func (b *Board) Closed(sink link.Sink) {
	if sink != nil {
		b.closed = append(b.closed, sink)
		b.Rouse()
	}
}

// Deliver calls the sinks, and reports whether there were any.
func (b *Board) Deliver() bool {
	if len(b.closed) == 0 {
		return false
	}
	for _, sink := range b.closed {
		sink.Closed()
	}
	b.closed = nil
	return true
}

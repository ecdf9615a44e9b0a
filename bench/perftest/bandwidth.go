package perftest

import (
	"math"
	"time"
)

// bandwidth keeps every lane's send queue full until the window is over, and
// then until all that it posted has completed. It serves the peer meanwhile.
func (e *end) bandwidth(w *window, peak *peak) error {
	first, posted := e.completed, 0
	for i := range e.lanes {
		l := &e.lanes[i]
		l.limit = pick(w.duration > 0, math.MaxInt, l.posted+w.operations/e.QPs)
	}
	for stopping := false; ; {
		pending := false
		for i := range e.lanes {
			l := &e.lanes[i]
			for {
				count := min(e.PostList, l.limit-l.posted)
				if count == 0 || l.posted+count-l.completed > e.TxDepth {
					break
				}
				if peak != nil {
					peak.posts = append(peak.posts, moment{w.now(), posted})
				}
				if err := e.post(l, count); err != nil {
					return err
				}
				posted += count
			}
			pending = pending || l.completed < l.limit
		}
		if !pending {
			return nil
		}
		for before := e.completed; e.completed == before; {
			if _, err := e.progress(); err != nil {
				return err
			}
		}
		now := w.now()
		w.advance(now, e.completed-first)
		if peak != nil {
			peak.completions = append(peak.completions, moment{now, e.completed - first})
		}
		if w.over && !stopping {
			stopping = true
			for i := range e.lanes { // one more, to signal those before it
				l := &e.lanes[i]
				l.limit = min(l.limit, l.posted+1)
			}
		}
		if e.control.broken.Load() {
			return e.control.cause()
		}
	}
}

// absorb takes messages until the peer says that it is done.
func (e *end) absorb() error {
	for !e.control.waiting() {
		if _, err := e.progress(); err != nil {
			return err
		}
	}
	return nil
}

// datagramGrace is how long the last datagrams have to arrive.
const datagramGrace = 50 * time.Millisecond

// drain takes messages until total have come, or the rest are lost.
func (e *end) drain(total int) error {
	for start := time.Now(); e.received < total; {
		count, err := e.progress()
		if err != nil || e.Datagram && count == 0 && time.Since(start) > datagramGrace {
			return err
		}
	}
	return nil
}

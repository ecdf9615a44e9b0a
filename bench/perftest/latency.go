package perftest

import (
	"errors"
	"time"

	"github.com/ibex-rdma/ibex/verbs"
)

// datagramPatience is how long a ping-pong waits for a datagram that may be lost.
const datagramPatience = 5 * time.Second

// spinsPerLook is how often a wait looks for a reason to give up.
const spinsPerLook = 1024

// The loops here make as few calls as they can: calls are what is dear under
// emulation, and they would count as latency.

// latency times one request after another, each to its reply or completion.
func (e *end) latency(w *window, samples *samples) error {
	l, replies := &e.lanes[0], e.Test.pingPong()
	if replies { // the first trip would time the server's way into its loop
		if _, err := e.trip(l, true, l.posted+1); err != nil {
			return err
		}
		w.begin()
	}
	for done, before := 0, w.now(); !w.over; {
		if _, err := e.trip(l, true, pick(replies, l.posted+1, 0)); err != nil {
			return err
		}
		now := w.now()
		if w.measuring() && samples.note(now-before) {
			w.pause(samples.digest)
		}
		done++
		w.advance(now, done)
		before = now
		if e.control.broken.Load() {
			return e.control.cause()
		}
	}
	return nil
}

// echo answers a ping-pong until the client says that it is done.
func (e *end) echo() error {
	l := &e.lanes[0]
	arrived, err := e.trip(l, false, l.posted+1)
	for arrived {
		arrived, err = e.trip(l, true, l.posted+2)
	}
	return err
}

// mark is the last byte of a watched message. It differs from the one before,
// and from the zero with which a round starts.
func mark(count int) byte { return byte(count) | 0x80 }

// trip posts a request if asked to. It then waits until that has completed, and
// the peer's message with the awaited count, unless 0, has arrived. At the
// server it gives up, without an error, when the client has finished.
func (e *end) trip(l *lane, post bool, awaited int) (arrived bool, err error) {
	if post {
		if e.watched {
			l.out.bytes[e.size-1] = mark(l.posted + 1)
		}
		if e.Verify { // otherwise the round's first request serves again
			e.build(l, 1)
		}
		// With -r 1, the answer to this message needs the receive just used.
		if l.offered == l.received && l.offered > 0 {
			if err := e.replenish(l); err != nil {
				return false, err
			}
		}
		l.posted++
		e.sends[0].ID = verbs.WRID(l.posted)
		_, err = l.qp.PostSend(e.sends)
		if err == nil && l.offered > 0 && e.runsLow(l) { // while the message is on its way
			err = e.replenish(l)
		}
	}
	for err == nil && l.completed < l.posted {
		_, err = e.poll()
	}
	var since time.Time
	for spins := 1; err == nil; spins++ {
		if !e.watched {
			if l.received >= awaited {
				return true, nil
			}
			_, err = e.poll()
		} else if l.in.peek(e.size-1) == mark(awaited) {
			return true, nil
		}
		if spins%spinsPerLook != 0 && !e.Events || err != nil {
			continue
		}
		switch {
		case !e.client && e.control.waiting():
			return false, nil
		case e.control.broken.Load():
			err = e.control.cause()
		case !e.client || !e.Datagram:
		case since.IsZero():
			since = time.Now()
		case time.Since(since) > datagramPatience:
			err = errors.New("a datagram or its answer was lost, which ends a ping-pong: use -c RC on this path")
		}
	}
	return false, err
}

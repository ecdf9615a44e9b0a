package perftest

import (
	"errors"
	"time"
)

// datagramPatience is how long a ping-pong waits for a datagram that may be lost.
const datagramPatience = 5 * time.Second

// latency times one request after another, each to its reply or completion.
func (e *end) latency(w *window, samples *samples) error {
	l := &e.lanes[0]
	if e.Test.pingPong() { // the first trip would time the server's way into its loop
		if err := e.trip(l); err != nil {
			return err
		}
		w.begin()
	}
	for done, before := 0, w.now(); !w.over; {
		if err := e.trip(l); err != nil {
			return err
		}
		now := w.now()
		if w.measuring() {
			samples.add(now - before)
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

func (e *end) trip(l *lane) error {
	err := e.ping(l)
	if err == nil && e.Test.pingPong() {
		_, err = e.await(l, l.posted)
	}
	return err
}

// echo answers a ping-pong until the client says that it is done.
func (e *end) echo() error {
	l := &e.lanes[0]
	for {
		if arrived, err := e.await(l, l.posted+1); !arrived {
			return err
		}
		if err := e.ping(l); err != nil {
			return err
		}
	}
}

// mark is the last byte of a watched message. It differs from the one before,
// and from the zero with which a round starts.
func mark(count int) byte { return byte(count) | 0x80 }

// ping posts one request and awaits its completion.
func (e *end) ping(l *lane) error {
	if e.watched {
		l.out.bytes[e.size-1] = mark(l.posted + 1)
	}
	// With -r 1, the answer to this message needs the receive just used.
	if l.offered == l.received && l.offered > 0 {
		if err := e.replenish(l); err != nil {
			return err
		}
	}
	err := e.post(l, 1)
	if err == nil && l.offered > 0 && e.runsLow(l) { // while the message is on its way
		err = e.replenish(l)
	}
	for err == nil && l.completed < l.posted {
		_, err = e.poll()
	}
	return err
}

// await waits until the peer's message with that count has arrived. At the
// server it gives up, without an error, when the client has finished.
func (e *end) await(l *lane, count int) (bool, error) {
	var since time.Time
	for spins := 1; ; spins++ {
		if e.watched {
			if l.in.peek(e.size-1) == mark(count) {
				return true, nil
			}
			if e.control.broken.Load() {
				return false, e.control.cause()
			}
		} else {
			if l.received >= count {
				return true, nil
			}
			if _, err := e.poll(); err != nil {
				return false, err
			}
		}
		if !e.client && e.control.waiting() {
			return false, nil
		}
		if e.Datagram && e.client && (e.Events || spins%1024 == 0) {
			if since.IsZero() {
				since = time.Now()
			} else if time.Since(since) > datagramPatience {
				return false, errors.New("a datagram or its answer was lost, which ends a ping-pong: use -c RC on this path")
			}
		}
	}
}

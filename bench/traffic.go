package bench

import (
	"context"
	"errors"
	"slices"

	"github.com/ibex-rdma/ibex/session"
)

// The loops in this file are what is timed. For each message they make a call
// into session and set or check a stamp, and must do nothing else.

const (
	minWindow = 4
	maxWindow = 256
	// goroutineStride keeps goroutines' buffers out of each other's cache lines.
	goroutineStride = 128
)

// window returns how many messages of a size are in flight at once.
func window(size int) int {
	switch {
	case size <= 4<<10:
		return maxWindow
	case size <= 1<<20:
		return 16
	}
	return minWindow
}

func (p *pair) latency(size int) loop {
	return func(ctx context.Context, rounds int) error { return p.pingPong(ctx, p.pool[:size], 0, rounds) }
}

// pingPong bounces buf: out with the round as its stamp, and back with that negated.
func (p *pair) pingPong(ctx context.Context, buf []byte, tag, rounds int) error {
	if p.leads {
		return p.ping(ctx, buf, tag, rounds)
	}
	return p.pong(ctx, buf, tag, rounds)
}

func (p *pair) ping(ctx context.Context, buf []byte, tag, rounds int) error {
	for round := range rounds {
		setStamp(buf, round)
		if err := p.comm.Send(ctx, buf, p.peer, tag); err != nil {
			return err
		}
		if _, err := p.comm.Recv(ctx, buf, p.peer, tag); err != nil {
			return err
		}
		if err := checkStamp(buf, -round); err != nil {
			return err
		}
	}
	return nil
}

func (p *pair) pong(ctx context.Context, buf []byte, tag, rounds int) error {
	for round := range rounds {
		if _, err := p.comm.Recv(ctx, buf, p.peer, tag); err != nil {
			return err
		}
		if err := checkStamp(buf, round); err != nil {
			return err
		}
		setStamp(buf, -round)
		if err := p.comm.Send(ctx, buf, p.peer, tag); err != nil {
			return err
		}
	}
	return nil
}

// goroutines runs n ping-pongs at once, each with its own tag.
func (p *pair) goroutines(n int) loop {
	bufs := p.buffers(n, goroutineStride)
	return func(ctx context.Context, rounds int) error {
		results := make(chan error, n)
		for tag, buf := range bufs {
			go func() { results <- p.pingPong(ctx, buf[:stampSize], tag, rounds) }()
		}
		for range n {
			// The rest may wait for ever after a failure. The session's abort ends them.
			if err := <-results; err != nil {
				return err
			}
		}
		return nil
	}
}

// A flight is messages that are under way together, each in its own buffer.
type flight struct {
	bufs     [][]byte
	requests []session.Request
	complete completer
}

func (p *pair) newFlight(n, size int) flight {
	return flight{p.buffers(n, size), make([]session.Request, n), waitAll}
}

// land completes the flight of a round.
func (f flight) land(ctx context.Context, round int) error {
	if err := f.complete(ctx, f.requests); err != nil {
		return err
	}
	return checkStamps(f.bufs, round)
}

// stream sends a window of messages in each round, which one message acknowledges.
func (p *pair) stream(size int) loop { return p.streamFrom(p.peer, 0, size, waitAll) }

func (p *pair) wildcard(size int) loop {
	return p.streamFrom(session.AnySource, session.AnyTag, size, waitAll)
}

// streamFrom is a stream whose receives name a source and a tag.
func (p *pair) streamFrom(source, tag, size int, complete completer) loop {
	f := p.newFlight(window(size), size)
	f.complete = complete
	return func(ctx context.Context, rounds int) (err error) {
		for round := range rounds {
			for i, buf := range f.bufs {
				if p.leads {
					setStamp(buf, round+i)
					f.requests[i], err = p.comm.Isend(buf, p.peer, 0)
				} else {
					f.requests[i], err = p.comm.Irecv(buf, source, tag)
				}
				if err != nil {
					return err
				}
			}
			if err := f.land(ctx, round); err != nil {
				return err
			}
			if err := p.acknowledge(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

// exchange is a stream in both directions at once. Each end's window answers the other's.
func (p *pair) exchange(size int) loop {
	n := window(size)
	f := p.newFlight(2*n, size)
	return func(ctx context.Context, rounds int) (err error) {
		for round := range rounds {
			for i, buf := range f.bufs[:n] {
				if f.requests[i], err = p.comm.Irecv(buf, p.peer, 0); err != nil {
					return err
				}
			}
			for i, buf := range f.bufs[n:] {
				setStamp(buf, round+i)
				if f.requests[n+i], err = p.comm.Isend(buf, p.peer, 0); err != nil {
					return err
				}
			}
			if err := session.WaitAll(ctx, f.requests, nil); err != nil {
				return err
			}
			if err := checkStamps(f.bufs[:n], round); err != nil {
				return err
			}
		}
		return nil
	}
}

// match posts n receives with distinct tags, and then sends to the last one
// first: the worst case for a matcher that searches a list.
func (p *pair) match(n int) loop {
	f := p.newFlight(n, stampSize)
	return eachRound(func(ctx context.Context, round int) (err error) {
		if !p.leads {
			err = errors.Join(p.postForward(f), p.acknowledge(ctx))
		} else if err = p.acknowledge(ctx); err == nil {
			err = p.sendBackward(f, round)
		}
		if err != nil {
			return err
		}
		return f.land(ctx, round)
	})
}

// unexpected is a match in which every message arrives before its receive is posted.
func (p *pair) unexpected(n int) loop {
	f := p.newFlight(n, stampSize)
	return eachRound(func(ctx context.Context, round int) (err error) {
		if p.leads {
			err = errors.Join(p.sendBackward(f, round), p.comm.Send(ctx, nil, p.peer, n))
		} else if _, err = p.comm.Recv(ctx, nil, p.peer, n); err == nil {
			err = p.postForward(f)
		}
		if err != nil {
			return err
		}
		if err := f.land(ctx, round); err != nil {
			return err
		}
		return p.acknowledge(ctx)
	})
}

func (p *pair) postForward(f flight) (err error) {
	for tag, buf := range f.bufs {
		if f.requests[tag], err = p.comm.Irecv(buf, p.peer, tag); err != nil {
			return err
		}
	}
	return nil
}

func (p *pair) sendBackward(f flight, round int) (err error) {
	for tag, buf := range slices.Backward(f.bufs) {
		setStamp(buf, round+tag)
		if f.requests[tag], err = p.comm.Isend(buf, p.peer, tag); err != nil {
			return err
		}
	}
	return nil
}

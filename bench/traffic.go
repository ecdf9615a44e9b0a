package bench

import (
	"context"
	"slices"
	"time"

	"github.com/ibex-rdma/ibex/session"
)

// The loops in this file are what is timed. For each message they make a call
// into session and set or check a stamp, and must do nothing else.

const (
	minWindow = 4
	// goroutineStride keeps goroutines' buffers out of each other's cache lines.
	goroutineStride = 128
	// headStart lets the receive of an overlapped transfer be posted first.
	headStart = 5 * time.Millisecond
)

// window returns how many messages of a size are in flight at once.
func window(size int) int {
	switch {
	case size <= 4<<10:
		return 256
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
}

func (p *pair) newFlight(n, size int) flight {
	return flight{p.buffers(n, size), make([]session.Request, n)}
}

// land completes the flight of a round.
func (f flight) land(ctx context.Context, round int) error {
	if err := session.WaitAll(ctx, f.requests, nil); err != nil {
		return err
	}
	return checkStamps(f.bufs, round)
}

// stream sends a window of messages in each round, which one message acknowledges.
func (p *pair) stream(size int) loop {
	f := p.newFlight(window(size), size)
	return func(ctx context.Context, rounds int) (err error) {
		for round := range rounds {
			for i, buf := range f.bufs {
				if p.leads {
					setStamp(buf, round+i)
					f.requests[i], err = p.comm.Isend(buf, p.peer, 0)
				} else {
					f.requests[i], err = p.comm.Irecv(buf, p.peer, 0)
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
	return func(ctx context.Context, rounds int) (err error) {
		for round := range rounds {
			if p.leads {
				err = p.sendBackward(ctx, f, round)
			} else {
				err = p.postForward(ctx, f)
			}
			if err != nil {
				return err
			}
			if err := f.land(ctx, round); err != nil {
				return err
			}
		}
		return nil
	}
}

func (p *pair) postForward(ctx context.Context, f flight) (err error) {
	for tag, buf := range f.bufs {
		if f.requests[tag], err = p.comm.Irecv(buf, p.peer, tag); err != nil {
			return err
		}
	}
	return p.acknowledge(ctx)
}

func (p *pair) sendBackward(ctx context.Context, f flight, round int) (err error) {
	if err := p.acknowledge(ctx); err != nil {
		return err
	}
	for tag, buf := range slices.Backward(f.bufs) {
		setStamp(buf, round+tag)
		if f.requests[tag], err = p.comm.Isend(buf, p.peer, tag); err != nil {
			return err
		}
	}
	return nil
}

// allreduce sums a vector of size bytes over all ranks. Its first element is the stamp.
func (p *pair) allreduce(size int) loop {
	floats, viewErr := session.View[float64](p.pool[:size/stampSize*stampSize*2])
	in, out := floats[:len(floats)/2], floats[len(floats)/2:]
	// Other workloads leave stamps here that would be subnormal numbers, and slow to add.
	for i := range in {
		in[i] = 1
	}
	return func(ctx context.Context, rounds int) error {
		if viewErr != nil {
			return viewErr
		}
		for round := range rounds {
			in[0] = float64(round)
			if err := session.Allreduce(ctx, p.comm, in, out, session.Sum); err != nil {
				return err
			}
			if want := round * p.comm.Size(); out[0] != float64(want) {
				return &stampError{int(out[0]), want}
			}
		}
		return nil
	}
}

// overlap starts a transfer, makes no call for span, and times the Wait.
func overlap(ctx context.Context, p *pair, size int, span time.Duration) (timing, error) {
	const warmUp = 2 // rounds; also a stamp that they do not leave behind
	buf := p.pool[:size]
	if err := p.pingPong(ctx, buf, 0, warmUp); err != nil {
		return timing{}, err
	}
	if err := p.comm.Barrier(ctx); err != nil {
		return timing{}, err
	}
	begin := p.comm.Irecv
	if p.leads {
		time.Sleep(headStart)
		setStamp(buf, warmUp)
		begin = p.comm.Isend
	}
	request, err := begin(buf, p.peer, 0)
	if err != nil {
		return timing{}, err
	}
	time.Sleep(span)
	start := time.Now()
	if _, err := request.Wait(ctx); err != nil {
		return timing{}, err
	}
	took := time.Since(start)
	if err := checkStamp(buf, warmUp); err != nil {
		return timing{}, err
	}
	took, err = p.slowest(ctx, took)
	return timing{took: took, rounds: 1}, err
}

// idle returns the processor time used while the leader waits for a message.
func idle(ctx context.Context, p *pair, milliseconds int, _ time.Duration) (timing, error) {
	if err := p.comm.Barrier(ctx); err != nil {
		return timing{}, err
	}
	start := processorTime()
	if !p.leads {
		time.Sleep(time.Duration(milliseconds) * time.Millisecond)
	}
	err := p.acknowledge(ctx)
	return timing{took: processorTime() - start, rounds: 1}, err
}

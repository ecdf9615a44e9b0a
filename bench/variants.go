package bench

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ibex-rdma/ibex/session"
)

// These are the ping-pong and the stream of traffic.go, through other calls.

// A move sends or receives one message.
type move func(ctx context.Context, buf []byte, rank, tag int) error

func (p *pair) receive(ctx context.Context, buf []byte, rank, tag int) error {
	_, err := p.comm.Recv(ctx, buf, rank, tag)
	return err
}

// rally is a ping-pong in which the leader moves out and then in, and its peer the other way round.
func (p *pair) rally(out, in func(ctx context.Context, stamp int) error) loop {
	first, second := out, in
	if !p.leads {
		first, second = in, out
	}
	return eachRound(func(ctx context.Context, round int) error {
		if err := first(ctx, round); err != nil {
			return err
		}
		return second(ctx, -round)
	})
}

func (p *pair) stampedRally(size int, send, receive move) loop {
	buf := p.pool[:size]
	return p.rally(func(ctx context.Context, stamp int) error {
		setStamp(buf, stamp)
		return send(ctx, buf, p.peer, 0)
	}, func(ctx context.Context, stamp int) error {
		if err := receive(ctx, buf, p.peer, 0); err != nil {
			return err
		}
		return checkStamp(buf, stamp)
	})
}

func (p *pair) empty(int) loop {
	return p.rally(
		func(ctx context.Context, _ int) error { return p.comm.Send(ctx, nil, p.peer, 0) },
		func(ctx context.Context, _ int) error { return p.receive(ctx, nil, p.peer, 0) })
}

func (p *pair) synchronous(size int) loop { return p.stampedRally(size, p.comm.SendSync, p.receive) }

func (p *pair) fresh(size int) loop {
	return p.stampedRally(size, func(ctx context.Context, buf []byte, rank, tag int) error {
		return p.comm.Send(ctx, append([]byte(nil), buf...), rank, tag)
	}, p.receive)
}

func (p *pair) probing(size int) loop {
	return p.stampedRally(size, p.comm.Send, func(ctx context.Context, buf []byte, rank, tag int) error {
		status, err := p.comm.Probe(ctx, rank, tag)
		if err != nil {
			return err
		}
		return p.receive(ctx, buf[:status.Bytes], rank, tag)
	})
}

func persistent(ctx context.Context, p *pair, size int, span time.Duration) (t timing, err error) {
	f, prepare := p.newFlight(window(size), size), p.comm.RecvInit
	if p.leads {
		prepare = p.comm.SendInit
	}
	for i, buf := range f.bufs {
		if f.requests[i], err = prepare(buf, p.peer, 0); err != nil {
			return timing{}, err
		}
		defer func() { err = errors.Join(err, f.requests[i].Free()) }()
	}
	return p.timeLoop(ctx, eachRound(func(ctx context.Context, round int) error {
		if p.leads {
			for i, buf := range f.bufs {
				setStamp(buf, round+i)
			}
		}
		if err := session.StartAll(f.requests); err != nil {
			return err
		}
		if err := f.land(ctx, round); err != nil {
			return err
		}
		return p.acknowledge(ctx)
	}), span)
}

// A completer completes all the requests. Those of the Some kind take at most maxWindow.
type completer func(context.Context, []session.Request) error

func waitAll(ctx context.Context, requests []session.Request) error {
	return session.WaitAll(ctx, requests, nil)
}

func waitEach(ctx context.Context, requests []session.Request) (err error) {
	for i := 0; i < len(requests) && err == nil; i++ {
		_, err = requests[i].Wait(ctx)
	}
	return err
}

func waitAny(ctx context.Context, requests []session.Request) (err error) {
	for i := 0; i < len(requests) && err == nil; i++ {
		_, _, err = session.WaitAny(ctx, requests)
	}
	return err
}

func waitSome(ctx context.Context, requests []session.Request) (err error) {
	var indices [maxWindow]int
	for n := 0; n != session.Undefined && err == nil; {
		n, err = session.WaitSome(ctx, requests, indices[:len(requests)], nil)
	}
	return err
}

func testEach(_ context.Context, requests []session.Request) (err error) {
	for _, request := range requests {
		for done := false; !done && err == nil; {
			_, done, err = request.Test()
		}
	}
	return err
}

func peekEach(ctx context.Context, requests []session.Request) (err error) {
	for _, request := range requests {
		for done := false; !done && err == nil; {
			_, done, err = request.Peek()
		}
	}
	return cmp.Or(err, session.WaitAll(ctx, requests, nil))
}

func testAll(_ context.Context, requests []session.Request) (err error) {
	for done := false; !done && err == nil; {
		done, err = session.TestAll(requests, nil)
	}
	return err
}

func testAny(_ context.Context, requests []session.Request) (err error) {
	for range requests {
		for done := false; !done && err == nil; {
			_, _, done, err = session.TestAny(requests)
		}
	}
	return err
}

func testSome(_ context.Context, requests []session.Request) (err error) {
	var indices [maxWindow]int
	for n := 0; n != session.Undefined && err == nil; {
		n, err = session.TestSome(requests, indices[:len(requests)], nil)
	}
	return err
}

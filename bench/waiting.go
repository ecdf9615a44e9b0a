package bench

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// These workloads are about ranks that do something other than communicate.

// headStart lets the receive of an overlapped transfer be posted first.
const headStart = 5 * time.Millisecond

// overlap starts a transfer, passes span without a call, and times the Wait.
func overlap(pass func(time.Duration)) measurer {
	return func(ctx context.Context, p *pair, size int, span time.Duration) (timing, error) {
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
		pass(span)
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
}

func compute(span time.Duration) {
	for start := time.Now(); time.Since(start) < span; {
		continue
	}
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

// wake returns the median of round trips, before each of which the leader sleeps.
func wake(ctx context.Context, p *pair, milliseconds int, span time.Duration) (timing, error) {
	pause := time.Duration(milliseconds) * time.Millisecond
	trips := make([]time.Duration, max(batches, int(span/pause)))
	for i := range trips {
		if p.leads {
			time.Sleep(pause)
		}
		start := time.Now()
		if err := p.pingPong(ctx, p.pool[:stampSize], 0, 1); err != nil {
			return timing{}, err
		}
		if p.leads {
			trips[i] = time.Since(start)
		}
	}
	slices.Sort(trips)
	took, err := p.slowest(ctx, trips[len(trips)/2])
	return timing{took: took, rounds: 1}, err
}

// busy times a ping-pong beside a spinning goroutine for each of the rank's cores.
func busy(ctx context.Context, p *pair, size int, span time.Duration) (timing, error) {
	var over atomic.Bool
	var started, spinners sync.WaitGroup
	defer spinners.Wait()
	defer over.Store(true)
	for range runtime.GOMAXPROCS(0) {
		started.Add(1)
		spinners.Go(func() {
			for started.Done(); !over.Load(); {
				continue
			}
		})
	}
	started.Wait()
	return p.timeLoop(ctx, p.latency(size), span)
}

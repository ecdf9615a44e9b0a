package bench

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// batches is odd, so that the median is one of them.
const batches = 5

// timing is how long some rounds of a workload took.
type timing struct {
	took    time.Duration
	rounds  int
	batches []time.Duration // in the order they ran, if took is their median
}

// A measurer times a workload on every rank at once, and takes about span over it.
type measurer func(ctx context.Context, p *pair, arg int, span time.Duration) (timing, error)

// A loop runs rounds of a workload. Whatever it needs was prepared beforehand.
type loop func(ctx context.Context, rounds int) error

// repeated measures a loop by its median batch. A batch lasts as long as it does
// on the slowest rank, so all ranks choose the same number of rounds.
func repeated(prepare func(p *pair, arg int) loop) measurer {
	return func(ctx context.Context, p *pair, arg int, span time.Duration) (timing, error) {
		return p.timeLoop(ctx, prepare(p, arg), span)
	}
}

func (p *pair) timeLoop(ctx context.Context, run loop, span time.Duration) (timing, error) {
	return medianBatch(span, func(rounds int) (time.Duration, error) {
		if err := p.comm.Barrier(ctx); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := run(ctx, rounds); err != nil {
			return 0, err
		}
		return p.slowest(ctx, time.Since(start))
	})
}

// eachRound makes a loop of a step that is long enough to hide the cost of calling it.
func eachRound(step func(ctx context.Context, round int) error) loop {
	return func(ctx context.Context, rounds int) error {
		for round := range rounds {
			if err := step(ctx, round); err != nil {
				return err
			}
		}
		return nil
	}
}

// medianBatch warms up, doubles the rounds until a batch fills its share of
// span, and returns the median of fresh batches of that length.
func medianBatch(span time.Duration, batch func(rounds int) (time.Duration, error)) (timing, error) {
	rounds := 1
	if _, err := batch(rounds); err != nil {
		return timing{}, err
	}
	for ; ; rounds *= 2 {
		took, err := batch(rounds)
		if err != nil {
			return timing{}, err
		}
		if took >= span/batches {
			break
		}
	}
	took := make([]time.Duration, batches)
	for i := range took {
		var err error
		if took[i], err = batch(rounds); err != nil {
			return timing{}, err
		}
	}
	return timing{slices.Sorted(slices.Values(took))[batches/2], rounds, took}, nil
}

// processorTime returns what all threads of this process have used so far.
func processorTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t) // fails only for an unknown clock
	return time.Duration(t.Nano())
}

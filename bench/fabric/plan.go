package fabric

import (
	"fmt"
	"slices"

	"github.com/ibex-rdma/ibex/bench/result"
)

const (
	bisectionTest = "bisection"
	incastTest    = "incast"
	// maxFanIn is enough senders to fill a switch's queue several times over.
	maxFanIn = 8
)

// A flow is one rank sending to another.
type flow struct{ From, To int }

// A step is flows that run at once, on one rail.
type step struct {
	test, title string
	rail        int
	flows       []flow
}

// plan lists the steps that test the given ranks' ports on a rail.
func plan(rail int, ranks []int) (steps []step) {
	n := len(ranks)
	if n < 2 {
		return nil
	}
	for _, pairs := range roundRobin(ranks) {
		for _, flows := range [][]flow{pairs, reversed(pairs)} {
			steps = append(steps, step{result.PairTest, fmt.Sprintf("pairs %d", len(steps)+1), rail, flows})
		}
	}
	// Neighbours in rank tend to share a switch, so these flows cross the spine.
	var across []flow
	for i := range n / 2 {
		across = append(across, flow{ranks[i], ranks[n-n/2+i]})
	}
	steps = append(steps, step{bisectionTest, bisectionTest, rail, append(across, reversed(across)...)})
	if n == 2 {
		return steps
	}
	for i, target := range ranks {
		var flows []flow
		for k := range min(n-1, maxFanIn) {
			flows = append(flows, flow{ranks[(i+1+k)%n], target})
		}
		steps = append(steps, step{incastTest, fmt.Sprintf("incast %d", i+1), rail, flows})
	}
	return steps
}

// roundRobin returns rounds of disjoint pairs, in which all ranks meet once.
func roundRobin(ranks []int) (rounds [][]flow) {
	const bye = -1
	seats := slices.Clone(ranks)
	if len(seats)%2 != 0 {
		seats = append(seats, bye)
	}
	last := len(seats) - 1
	for range last {
		var pairs []flow
		for i := range len(seats) / 2 {
			if a, b := seats[i], seats[last-i]; a != bye && b != bye {
				pairs = append(pairs, flow{a, b})
			}
		}
		rounds = append(rounds, pairs)
		seats = slices.Concat(seats[:1], seats[last:], seats[1:last])
	}
	return rounds
}

func reversed(flows []flow) []flow {
	back := make([]flow, len(flows))
	for i, f := range flows {
		back[i] = flow{f.To, f.From}
	}
	return back
}

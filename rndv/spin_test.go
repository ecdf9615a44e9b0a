package rndv

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// paperWaiter plays waits on a spinner, by a clock of its own.
type paperWaiter struct {
	spinner
	now     time.Duration
	untimed int // yields
	// What giving way leads to.
	coreAway, threadAway time.Duration
	company              bool
	served               uint64
}

// wait looks every microsecond until a message comes or it is time to sleep, and counts the steps.
func (p *paperWaiter) wait(length time.Duration) map[spinStep]int {
	steps, end := map[spinStep]int{}, p.now+length
	if p.restart(); p.yieldsUntimed() {
		p.untimed++
		p.now += p.coreAway
	}
	for p.now < end {
		p.now += time.Microsecond
		step := p.look(p.now, false)
		steps[step]++
		switch step {
		case keepSpinning:
		case sleep:
			p.now = end
			p.finish(end)
		case yieldCore, yieldThread, share:
			p.learn(step, p.give(step))
		}
	}
	return steps
}

func (p *paperWaiter) give(step spinStep) yield {
	y := yield{start: p.now, takenUp: step == share && p.coreAway > 0}
	if step != yieldThread {
		p.now += p.coreAway
	}
	if y.coreBack = p.now; step != yieldCore {
		p.now += p.threadAway + time.Microsecond
		y.threadBack, y.company, y.served = p.now, p.company, p.served
	}
	return y
}

const (
	briefWait = 5 * time.Microsecond
	longWait  = 45 * time.Microsecond // long enough for a share
)

func TestSpinnerYieldsACrowdedCoreButNotToAHog(t *testing.T) {
	p := paperWaiter{least: minSpin, coreAway: 3 * time.Microsecond}
	assert.Equal(t, map[spinStep]int{keepSpinning: 5}, p.wait(briefWait))
	p.wait(longWait)
	assert.Positive(t, p.wait(briefWait)[yieldCore])

	p.coreAway = 3 * time.Millisecond
	for range yieldsPerTiming { // of which at least one is timed
		p.wait(briefWait)
	}
	assert.True(t, p.crowded, "a few long yields may be peers at work")
	for range 12 {
		p.wait(briefWait)
	}
	steps := p.wait(maxSpin)
	assert.Positive(t, steps[yieldThread])
	assert.Zero(t, steps[yieldCore]+steps[share])
}

func TestSpinnerSpinsLongerOnlyIfThatWouldHavePaid(t *testing.T) {
	p := paperWaiter{least: minSpin}
	steps := p.wait(4 * minSpin)
	assert.Equal(t, []int{1, 1}, []int{steps[share], steps[sleep]})
	assert.Zero(t, p.wait(4 * minSpin)[sleep])
	for range 10 {
		steps = p.wait(time.Second)
	}
	assert.Less(t, time.Duration(steps[keepSpinning])*time.Microsecond, 2*minSpin)
}

func TestSpinnerGivesWayAtOnceWhileGoroutinesAreReady(t *testing.T) {
	p := paperWaiter{least: minSpin, company: true}
	p.wait(longWait)
	assert.Zero(t, p.wait(briefWait)[keepSpinning])
	p.company = false
	for range companyMemory {
		p.wait(briefWait)
	}
	assert.Zero(t, p.wait(briefWait)[yieldThread])
}

func TestSpinnerHoldsItsThreadOnlyWhileMessagesAreBrisk(t *testing.T) {
	const peersTurn = 10 * time.Millisecond
	p := paperWaiter{least: minSpin, company: true, threadAway: peersTurn}
	p.wait(longWait)
	for range 5 {
		require.Len(t, p.wait(peersTurn), 1, "it only spins")
		for range 100 {
			p.wait(briefWait)
		}
	}

	spun := 0 // microseconds
	for start := p.now; p.now < start+time.Minute; {
		spun += p.wait(peersTurn)[keepSpinning]
	}
	assert.Less(t, time.Duration(spun)*time.Microsecond, time.Minute/100, "messages are sparse")
}

func TestSpinnerTakesNoCrowdOfCallersForAHog(t *testing.T) {
	p := paperWaiter{least: minSpin, company: true, threadAway: 20 * time.Millisecond, served: 4000}
	for range 5 {
		assert.Equal(t, 1, p.wait(longWait)[share])
	}
}

func TestSpinnerForgetsItsCompanyWithinAWaitThatServesOthers(t *testing.T) {
	s := spinner{least: minSpin, company: companyMemory}
	for range companyMemory {
		assert.True(t, s.due(1))
		s.look(time.Microsecond, true)
	}
	assert.False(t, s.due(1))
}

func TestSpinnerTimesEveryYieldOnceOneWasLong(t *testing.T) {
	p := paperWaiter{least: minSpin, crowded: true, coreAway: time.Microsecond}
	untimed := func() int {
		p.untimed = 0
		for range yieldsPerTiming {
			p.wait(briefWait)
			p.restart() // a wait that ends at once
		}
		return p.untimed
	}
	assert.Equal(t, yieldsPerTiming-1, untimed())
	p.coreAway = 3 * time.Millisecond
	untimed()
	assert.Zero(t, untimed())
}

func TestEmulatedPeersAtWorkAreNoHog(t *testing.T) {
	for coreAway, hog := range map[time.Duration]bool{1400 * time.Microsecond: false, 4 * time.Millisecond: true} {
		p := paperWaiter{least: 10 * minSpin, crowded: true, coreAway: coreAway}
		found := false
		for range 100 {
			p.wait(briefWait)
			found = found || p.core.present(p.now)
		}
		assert.Equal(t, hog, found, coreAway)
	}
}

package rndv

import "time"

const (
	// passesPerLook keeps the clock out of any wait that ends quickly.
	passesPerLook = 32

	minSpin = 50 * time.Microsecond
	maxSpin = time.Millisecond
	// Waits that end quickly never come to a share, so one in this many looks for
	// other goroutines. If it finds any, the next companyMemory do.
	waitsPerCheck = 128
	companyMemory = 8
	// Most waits on a crowded core are one brief yield, so only one in this many times it.
	yieldsPerTiming = 8
)

type spinStep uint8

const (
	keepSpinning spinStep = iota
	yieldCore             // to other processes
	yieldThread           // to other goroutines
	share                 // both, and find out whether the core is crowded
	sleep
)

// spinner decides how long the polling waiter spins. Spinning is worth it when
// recent waits ended soon after the waiter had gone to sleep, and harmful when
// the peer needs this very core; the spinner learns both.
type spinner struct {
	least     time.Duration // from leastSpin
	budget    time.Duration // beyond that
	idleSince time.Duration // 0 until the first look
	gaveUp    bool
	waits     uint

	lastShare   time.Duration
	crowded     bool // another thread wanted the core when last asked
	briefYields uint
	// company counts down the waits that give way at once, since the program has
	// lately had other goroutines ready. A reader that hands off its work does.
	company int

	core   coreHog
	thread threadHog
}

var epoch = time.Now()

func monotonic() time.Duration { return time.Since(epoch) }

// leastSpin returns about what it costs to sleep and be woken. That is ten times
// as much under emulation, which shows in how long the clock takes to read.
func leastSpin() time.Duration {
	const reads, readsPerSleep = 16, 2000
	quickest := maxSpin
	for range 4 {
		start := monotonic()
		for range reads - 1 {
			monotonic()
		}
		quickest = min(quickest, monotonic()-start)
	}
	return min(max(minSpin, quickest/reads*readsPerSleep), maxSpin)
}

// longWait is more than a peer at work usually takes, and less than a time slice.
// Only the first grows under emulation.
func (s *spinner) longWait() time.Duration { return maxSpin + 2*(s.least-minSpin) }

func (s *spinner) restart() {
	s.idleSince, s.gaveUp = 0, false
	s.company = max(s.company-1, 0)
	if s.waits++; s.waits%waitsPerCheck == 0 {
		s.company = max(s.company, 1)
	}
}

// due reports whether a pass that did not end the wait is followed by a look.
func (s *spinner) due(pass int) bool {
	return pass%passesPerLook == 0 || s.crowded || s.company > 0
}

// yieldsUntimed reports whether this wait's first step is to yield the core, with no look.
func (s *spinner) yieldsUntimed() bool {
	if !s.crowded || s.company > 0 || s.core.usual >= minSpin {
		return false
	}
	s.briefYields++
	return s.briefYields%yieldsPerTiming != 0
}

// look says what to do next, given whether the last passes found any work.
func (s *spinner) look(now time.Duration, worked bool) spinStep {
	if s.idleSince == 0 && !s.crowded {
		s.lastShare = now
	}
	if s.idleSince == 0 || worked {
		s.idleSince = now
	}
	switch idle := now - s.idleSince; {
	case worked: // a long wait that serves others must forget its company too
		s.company = max(s.company-1, 0)
	case s.thread.outlasts(now, s.waits):
		if s.company = 0; s.crowded {
			return yieldCore
		}
	case idle > s.least+s.budget, idle > s.least && s.core.present(now): // the hog may be a peer with much to do
		s.gaveUp = true
		return sleep
	case now-s.lastShare > s.shareInterval():
		if s.lastShare = now; s.core.present(now) {
			return yieldThread
		}
		return share
	case s.company > 0 && s.crowded:
		return share
	case s.company > 0:
		return yieldThread
	case s.crowded:
		return yieldCore
	}
	return keepSpinning
}

// shareInterval is how long a spinner goes without letting others run. One share
// comes before any sleep.
func (s *spinner) shareInterval() time.Duration {
	if s.crowded {
		return 6 * s.least
	}
	return s.least * 3 / 5
}

func (s *spinner) learn(step spinStep, y yield) {
	if step == share {
		s.crowded = y.takenUp
	}
	if step == yieldCore || y.takenUp {
		s.idleSince += y.coreBack - y.start // others had the core meanwhile
		s.core.learn(y.coreBack, y.coreBack-y.start, s.longWait())
		s.crowded = s.crowded && !s.core.present(y.coreBack)
	}
	if step == yieldCore {
		return
	}
	if took := y.threadBack - y.coreBack; took > maxSpin {
		s.company = 0
		// A crowd of the engine's own callers can take as long as a hog, but must not be kept waiting.
		s.thread.learn(y.threadBack, took-time.Duration(y.served)*earning, s.waits)
	} else if y.company {
		s.company = companyMemory
	} else if s.company == 1 {
		s.company = 0 // one look is enough for a check
	}
}

// finish learns from the end of a wait in which the spinner gave up.
func (s *spinner) finish(now time.Duration) {
	s.gaveUp = false
	if waited := now - s.idleSince; waited < s.longWait() {
		s.budget = min(2*waited, s.longWait())
	} else {
		s.budget /= 2
	}
}

package rndv

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// passesPerLook keeps the clock out of any wait that ends quickly.
	passesPerLook = 32

	minSpin = 50 * time.Microsecond
	maxSpin = time.Millisecond
	// yieldEvery is how long a spinner keeps a core that nobody else seems to want.
	yieldEvery = 40 * time.Microsecond
)

type spinStep uint8

const (
	keepSpinning spinStep = iota
	yield
	sleep
)

// spinner decides how long the polling waiter spins. Spinning is worth it when
// recent waits ended soon after the waiter had gone to sleep, and harmful when
// the peer needs this very core; the spinner learns both.
type spinner struct {
	budget    time.Duration // beyond minSpin
	idleSince time.Duration // 0 until the first look
	lastYield time.Duration
	gaveUp    bool

	quickestYield time.Duration // the cost of a yield that nobody took up
	crowded       bool          // somebody took up the last one
}

var epoch = time.Now()

func monotonic() time.Duration { return time.Since(epoch) }

func (s *spinner) restart() { s.idleSince, s.gaveUp = 0, false }

// look says what to do next, given whether the last passes found any work.
func (s *spinner) look(worked bool) spinStep {
	now := monotonic()
	if s.idleSince == 0 {
		s.lastYield = now
	}
	if s.idleSince == 0 || worked {
		s.idleSince = now
	}
	switch {
	case now-s.idleSince > minSpin+s.budget:
		s.gaveUp = true
		return sleep
	case !worked && (s.crowded || now-s.lastYield > yieldEvery):
		s.lastYield = now
		return yield
	}
	return keepSpinning
}

func (s *spinner) yielded(took time.Duration) {
	if s.quickestYield == 0 || took < s.quickestYield {
		s.quickestYield = took
	}
	s.crowded = took > 4*s.quickestYield
}

// finish learns from a wait that has ended.
func (s *spinner) finish() {
	if !s.gaveUp {
		return
	}
	s.gaveUp = false
	if waited := monotonic() - s.idleSince; waited < maxSpin {
		s.budget = min(2*waited, maxSpin)
	} else {
		s.budget /= 2
	}
}

// yieldProcessor lets other goroutines run, and then other processes.
func yieldProcessor() time.Duration {
	start := monotonic()
	runtime.Gosched()
	_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	return monotonic() - start
}

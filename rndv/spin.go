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
	// shareEvery is how long a spinner goes without letting other goroutines run.
	shareEvery = 30 * time.Microsecond
	hogMemory  = 50 * time.Millisecond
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
	budget    time.Duration // beyond minSpin
	idleSince time.Duration // 0 until the first look
	lastShare time.Duration
	gaveUp    bool

	hoggedUntil time.Duration
	crowded     bool // another thread wanted the core when last asked
}

var epoch = time.Now()

func monotonic() time.Duration { return time.Since(epoch) }

func (s *spinner) restart() { s.idleSince, s.gaveUp = 0, false }

// look says what to do next, given whether the last passes found any work.
func (s *spinner) look(worked bool) spinStep {
	now := monotonic()
	if s.idleSince == 0 && !s.crowded {
		s.lastShare = now
	}
	if s.idleSince == 0 || worked {
		s.idleSince = now
	}
	switch {
	case worked:
	case now-s.idleSince > minSpin+s.budget,
		now-s.idleSince > minSpin && now < s.hoggedUntil: // the hog may be a peer with much to do
		s.gaveUp = true
		return sleep
	case s.crowded && now-s.lastShare > 10*shareEvery, !s.crowded && now-s.lastShare > shareEvery:
		if s.lastShare = now; now < s.hoggedUntil {
			return yieldThread
		}
		return share
	case s.crowded:
		return yieldCore
	}
	return keepSpinning
}

// yield is what came of giving way.
type yield struct {
	took    time.Duration
	takenUp bool // another thread ran on this core; known only for a share
}

// take runs without the lock.
func (step spinStep) take() (y yield) {
	start := monotonic()
	switch step {
	case yieldCore:
		schedYield()
	case share:
		before := preemptions()
		schedYield()
		y.takenUp = preemptions() != before
	}
	y.took = monotonic() - start
	if step != yieldCore {
		runtime.Gosched()
	}
	return y
}

// learn stops yielding for a while to a thread that keeps the core for a whole
// time slice. That is no peer about to answer, and would cost a slice a message.
func (s *spinner) learn(step spinStep, y yield) {
	switch {
	case y.took > maxSpin:
		s.crowded, s.hoggedUntil = false, monotonic()+hogMemory
	case step == share:
		s.crowded = y.takenUp
	}
}

// schedYield never blocks, so the runtime need not know of it.
func schedYield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

func preemptions() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage)
	return usage.Nivcsw
}

// finish learns from the end of a wait in which the spinner gave up.
func (s *spinner) finish() {
	s.gaveUp = false
	if waited := monotonic() - s.idleSince; waited < maxSpin {
		s.budget = min(2*waited, maxSpin)
	} else {
		s.budget /= 2
	}
}

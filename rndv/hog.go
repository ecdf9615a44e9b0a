package rndv

// A hog keeps whatever it is given for a whole time slice. A waiter that gave way
// to one for every message would get one message for each slice.

import "time"

// coreHog notices a thread that keeps the core. Peers that share the core mostly
// hand it back soon, so a few long yields prove nothing.
type coreHog struct {
	usual time.Duration // a running average of how long a yield takes
	until time.Duration
}

const coreHogMemory = 50 * time.Millisecond

func (h *coreHog) learn(now, took, long time.Duration) {
	if h.usual += (min(took, 2*long) - h.usual) / 16; h.usual > long {
		h.until = now + coreHogMemory
	}
}

func (h *coreHog) present(now time.Duration) bool { return now < h.until }

// threadHog notices goroutines that keep every thread. The waiter then holds on
// to its own until the runtime preempts it, as they do, and spins through the
// peer's turn away. That pays only while messages come briskly, and not at all if
// the hog is what must answer, so the spinning runs on a credit that messages earn.
type threadHog struct {
	until    time.Duration // the end of this spell of holding on
	credit   time.Duration
	waits    uint // the spinner's, at lastLook
	lastLook time.Duration

	barredUntil, bar time.Duration // after spells that ran out of credit
}

const (
	// timeSlice is a little under that of Go's scheduler.
	timeSlice = 9 * time.Millisecond
	spell     = 200 * time.Millisecond
	// maxCredit outlasts two of the peer's turns away, each of up to two slices.
	maxCredit = 5 * timeSlice
	// earning is the credit for one wait, and so the longest that is brisk.
	earning = 200 * time.Microsecond

	minBar, maxBar = 500 * time.Millisecond, time.Minute
)

func (h *threadHog) learn(now, took time.Duration, waits uint) {
	if took > timeSlice && now > h.barredUntil {
		h.until, h.credit, h.waits, h.lastLook = now+spell, maxCredit, waits, now
	}
}

// outlasts reports whether an idle waiter should hold on to its thread.
func (h *threadHog) outlasts(now time.Duration, waits uint) bool {
	if h.until == 0 {
		return false
	}
	spun := min(now-h.lastLook, earning) // a longer gap was spent elsewhere
	h.credit = min(h.credit+time.Duration(waits-h.waits)*earning, maxCredit) - spun
	h.waits, h.lastLook = waits, now
	switch {
	case h.credit < 0:
		h.bar = min(max(2*h.bar, minBar), maxBar)
		h.until, h.barredUntil = 0, now+h.bar
	case now > h.until:
		h.until, h.bar = 0, h.bar/2
	}
	return h.until != 0
}

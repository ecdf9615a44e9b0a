package rndv

// On a crowded core a waiter yields at once, since its peer may need that core. But
// a peer that is running on another answers sooner than a yield returns. Waiting
// for it also brings the two into step, so that each core switches half as often.

import "time"

// patience learns whether such a wait pays with one peer.
type patience struct {
	toSkip  uint8 // waits that go without
	penalty uint8 // toSkip after the next one that does not pay
}

// due reports whether this wait should try. If so, learn follows.
func (p *patience) due() bool {
	if p.toSkip > 0 {
		p.toSkip--
		return false
	}
	return true
}

func (p *patience) learn(paid bool) {
	if paid {
		p.penalty >>= 1
	} else {
		p.toSkip, p.penalty = p.penalty, p.penalty<<1|1
	}
}

// keepCore polls for as long as two context switches take, which lets the peer get
// its own core back. That counts as having paid only if it was over within one.
func (e *Engine) keepCore(w *waiter) {
	s := &e.spinner
	if !s.crowded || s.company > 0 || w.from == nil || !w.from.patience.due() {
		return
	}
	contextSwitch := s.least / 16
	var waited time.Duration
	for start := monotonic(); !w.woken && !e.wanted() && waited < 2*contextSwitch; waited = monotonic() - start {
		e.progress()
	}
	w.from.patience.learn(w.woken && waited < contextSwitch)
}

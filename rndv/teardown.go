package rndv

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ibex-rdma/ibex/link"
)

// teardownState tracks the end of the session.
type teardownState struct {
	closing    bool  // new operations are refused
	finalizing bool  // and unmatched receives are cancelled
	gaveUp     error // and nobody is awaited any more
	holds      int   // collectives under way

	timer     *time.Timer // linger, or the wait to tell peers of an abort
	failures  []error
	listeners sync.WaitGroup
	nudge     chan struct{} // tells tearDown to look again
	done      chan struct{}
	result    error // set before done closes
}

// Free closes the session in the background, once its pending operations have ended.
func (e *Engine) Free() {
	e.locked(func() {
		if !e.closing {
			e.beginClosing()
			e.linger(e.advanced, 0)
			e.advancePeers()
		}
	})
}

// Finalize closes the session and returns how that went. When ctx ends it stops
// waiting for peers, and still releases everything.
func (e *Engine) Finalize(ctx context.Context) error {
	e.locked(func() {
		e.beginClosing()
		if e.aborted == nil { // an abort's timer bounds the wait to tell of it
			e.stopTimer()
		}
		e.cancelReceives(nil)
	})
	select {
	case <-e.done:
	case <-ctx.Done():
		e.locked(func() { e.giveUp(ctx.Err()) })
		<-e.done
	}
	return e.result
}

// Abort fails every operation here and at the given peers, and closes the
// session. Peers that are not connected get the grace time to hear of it.
func (e *Engine) Abort(text string, peers []PeerID) {
	e.locked(func() {
		if e.aborted == nil && !e.closing {
			for _, id := range peers {
				e.peer(id).connect()
			}
		}
		e.beginClosing()
		e.abort(&link.AbortError{Rank: int(e.cfg.Self), Text: text})
		e.stopTimer()
		e.timer = time.AfterFunc(e.cfg.Grace, func() { e.locked(func() { e.giveUp(e.aborted) }) })
	})
}

// abort loses every peer, and passes the cause on to each.
func (e *Engine) abort(cause *link.AbortError) {
	if e.aborted != nil {
		return
	}
	e.aborted = cause
	for _, p := range e.peers {
		p.dismiss(cause)
	}
}

// Done is closed once the session has released everything.
func (e *Engine) Done() <-chan struct{} { return e.done }

// Err is the outcome of teardown, and nil before Done.
func (e *Engine) Err() error {
	select {
	case <-e.done:
		return e.result
	default:
		return nil
	}
}

func (e *Engine) beginClosing() {
	if e.closing {
		return
	}
	e.progress() // what is here already goes to the receives that are posted
	e.closing = true
	e.awaited++
	for o := range e.ops.All() {
		if o.phase != done {
			continue
		}
		e.noteUndelivered(o)
		if o.message != nil { // probed, and now never to be received
			e.discard(o.message)
			o.message, o.status.Err = nil, errSessionClosed
		}
	}
	for _, c := range e.contexts {
		c.retire()
	}
	go e.tearDown()
}

// cancelReceives ends the receives that nothing has matched, and reports how many.
func (e *Engine) cancelReceives(err error) int {
	e.finalizing = true
	for _, c := range e.contexts {
		c.retire() // again, now that collectives can receive nothing more
	}
	before := e.pending
	e.cancelWhere(err, func(o *op) bool { return o.phase == posted })
	return before - e.pending
}

// noteUndelivered keeps the failure of a send for the result of teardown.
func (e *Engine) noteUndelivered(o *op) {
	if o.Kind == update {
		e.noteLostUpdate(o)
	}
	if lost, ok := errors.AsType[*PeerError](o.status.Err); ok && o.Kind.sends() {
		e.keepFailure(o, fmt.Errorf("a send with tag %d failed: %w", o.Tag, lost.Err))
	}
}

// keepFailure books err on o's peer, which may be a guest that is forgotten.
func (e *Engine) keepFailure(o *op, err error) {
	switch p := e.peers[o.context.members[o.Rank]]; {
	case p == nil:
		e.noteGuestFailure(&PeerError{Rank: Undefined, Err: err})
	case p.undelivered == nil:
		p.undelivered = err
	}
}

func (e *Engine) stopTimer() {
	if e.timer != nil {
		e.timer.Stop()
		e.timer = nil
	}
}

// linger gives up once the session has not advanced for the linger time. It
// looks several times in each, so the wait is not much longer than stated.
func (e *Engine) linger(advanced uint64, quietLooks int) {
	const looks = 8
	e.timer = time.AfterFunc(e.cfg.Linger/looks, func() {
		e.locked(func() {
			e.drain(drainPasses)
			switch {
			case e.timer == nil || e.aborted != nil: // Finalize or Abort took over
			case e.advanced != advanced:
				e.linger(e.advanced, 0)
			case quietLooks+1 < looks:
				e.linger(advanced, quietLooks+1)
			default:
				e.lingerExpired()
			}
		})
	})
}

func (e *Engine) lingerExpired() {
	unmatched := e.cancelReceives(ErrLinger)
	if unmatched == 0 {
		e.giveUp(ErrLinger)
		return
	}
	e.failures = append(e.failures, fmt.Errorf("%w: nothing matched %d receives", ErrLinger, unmatched))
	// The peers of those receives are only now asked to close.
	e.timer = time.AfterFunc(e.cfg.Grace, func() { e.locked(func() { e.giveUp(ErrLinger) }) })
}

// giveUp names and drops the peers that are still awaited.
func (e *Engine) giveUp(cause error) {
	if e.gaveUp != nil {
		return
	}
	e.gaveUp = cause
	e.cancelReceives(nil)
	e.advancePeers()
	for _, p := range e.peers {
		var awaited error
		switch {
		case p.pending > 0:
			awaited = fmt.Errorf("still awaited it for %d operations: %w", p.pending, cause)
		case p.control != nil && !p.over:
			awaited = fmt.Errorf("still awaited its close acknowledgement: %w", cause)
		default:
			p.dismiss(cause)
			continue
		}
		p.dismiss(awaited)
		p.undelivered = awaited
	}
}

func (e *Engine) advancePeers() {
	for _, p := range e.peers {
		p.advanceClose()
	}
}

func (e *Engine) nudgeTeardown() {
	if e.closing {
		select {
		case e.nudge <- struct{}{}:
		default:
		}
	}
}

// tearDown runs on a goroutine of its own, without the lock.
func (e *Engine) tearDown() {
	var cause error
	e.until(func() bool {
		if cause = link.ErrPeerClosed; e.aborted != nil {
			cause = e.aborted
		}
		return e.pending == 0 && e.holds == 0 && !e.tellingAbort()
	})
	e.network.Close(cause)
	e.until(func() bool { return e.connected == 0 })

	e.lock()
	e.stopped, e.armed = true, true // armed, so that no caller looks for a successor
	e.stopTimer()
	errs := append(e.outcome(), e.closeRegions())
	e.mu.Unlock()

	e.cfg.Sleeper.Wake()
	e.background.Wait()
	e.listeners.Wait()
	for _, l := range e.links {
		errs = append(errs, l.Close())
	}
	e.result = errors.Join(append(errs, e.cfg.Sleeper.Close(), e.cfg.Released())...)
	close(e.done)
}

// tellingAbort reports whether a connection that will carry our abort is still being made.
func (e *Engine) tellingAbort() bool {
	if e.aborted == nil || e.aborted.Rank != int(e.cfg.Self) || e.gaveUp != nil {
		return false
	}
	for _, p := range e.peers {
		if p.dialed && !p.answered {
			return true
		}
	}
	return false
}

// until takes the lock, and returns once cond holds under it.
func (e *Engine) until(cond func() bool) {
	for {
		e.lock()
		e.progress()
		e.advancePeers()
		met := cond()
		e.unlock()
		if met {
			return
		}
		<-e.nudge
	}
}

// outcome lists every reason to doubt that all that was sent has arrived.
func (e *Engine) outcome() []error {
	if e.aborted != nil {
		return []error{&PeerError{Rank: e.aborted.Rank, Err: e.aborted}}
	}
	errs := slices.Clone(e.failures)
	for _, id := range slices.Sorted(maps.Keys(e.peers)) {
		errs = append(errs, e.peers[id].doubt())
	}
	return errs
}

// doubt returns the reason, if any, to doubt that p received all that it was sent.
func (p *peer) doubt() error {
	err := p.undelivered
	if err == nil && !p.gotAck && p.entangled > 0 && p.stats.MessagesSent > p.confirmed {
		err = fmt.Errorf("messages to it may not have arrived: %w", p.gone)
	}
	if err == nil {
		return nil
	}
	return &PeerError{Rank: p.id.WorldRank(), Err: err}
}

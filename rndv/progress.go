package rndv

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// standby is how often the background goroutine looks in while the program is
// making progress itself. It bounds how long a packed frame can be held.
const standby = time.Millisecond

// progressState records who is driving the engine. At any time one of these
// holds, so no event goes unseen: a waiter is polling; a call that was woken or
// gave way is about to run; the links are armed; or the background goroutine is
// on standby.
type progressState struct {
	polling bool // a waiter spins for everyone
	armed   bool // the links will wake the background goroutine, and were not touched since
	asleep  bool // the background goroutine sleeps with no time limit
	visited bool // the program has driven the engine since the last look
	stopped bool // the links are closed or about to be

	parked  list[waiter]
	waking  int // waiters that were unparked and have not run yet
	sharing int // senders that have given way to those, and will be back
	awaited int // parked waiters, open Done channels and a teardown: all want prompt progress

	postponed    time.Duration // when the standby was last put off
	spareWaiters []*waiter
	spinner      spinner
	load         load
	background   sync.WaitGroup
}

// waiter is one blocked call.
type waiter struct {
	node  node[waiter] // in parked
	from  *peer        // the only one that can wake it, if known
	woken bool         // what it waits for has happened
	bell  chan struct{}
}

func (e *Engine) newWaiter() *waiter {
	if last := len(e.spareWaiters) - 1; last >= 0 {
		w := e.spareWaiters[last]
		e.spareWaiters = e.spareWaiters[:last]
		w.woken = false
		return w
	}
	w := &waiter{bell: make(chan struct{}, 1)}
	w.node.owner = w
	return w
}

// progress makes one pass, and reports whether anything happened.
func (e *Engine) progress() bool {
	if e.stopped {
		return false
	}
	e.armed, e.visited = false, true
	if e.held.empty() {
		e.flushes++
	} else {
		e.flush()
	}
	worked := false
	for _, l := range e.links {
		worked = l.Poll() || worked
	}
	if !e.busy.empty() {
		worked = e.pumpBusy() || worked
		e.flush()
	}
	if worked {
		e.nudgeTeardown()
	}
	return worked
}

// drain makes passes until nothing happens, or a flood has had its share.
func (e *Engine) drain(passes int) {
	for passes > 0 && e.progress() {
		passes--
	}
}

// arm asks the links for a wake-up. It fails if there is work to do first.
func (e *Engine) arm() bool {
	if e.progress() || e.stopped {
		return false
	}
	for _, l := range e.links {
		if !l.Arm() {
			return false
		}
	}
	e.armed = true
	return true
}

// findSuccessor runs when a caller leaves an engine that nobody else is driving.
func (e *Engine) findSuccessor() {
	switch {
	case e.waking > 0 || e.sharing > 0: // the last of them will come here
	case !e.parked.empty():
		e.unpark(e.parked.front())
	case e.awaited > 0 && e.arm():
	case e.asleep || e.awaited > 0:
		e.asleep = false
		e.cfg.Sleeper.Wake()
	}
}

// block drives the engine or sleeps until w is woken or ctx ends, and recycles
// w. It lets go of the lock meanwhile. While woken waiters have yet to run, it
// leaves the polling to them, since a pass would send the frame that they share.
func (e *Engine) block(ctx context.Context, w *waiter) error {
	var err error
	for !w.woken && err == nil {
		if !e.polling && e.waking == 0 {
			e.spin(ctx, w)
			if w.woken {
				break
			}
			if err = ctx.Err(); err != nil || !e.arm() || w.woken {
				continue
			}
		}
		err = e.park(ctx, w)
	}
	if e.spinner.gaveUp {
		e.spinner.finish(monotonic())
	}
	// The caller takes w off its ops before anyone can reuse it, as it keeps the lock.
	w.from, e.spareWaiters = nil, append(e.spareWaiters, w)
	if w.woken {
		return nil
	}
	return err
}

// wanted reports whether other goroutines are on their way to the lock.
func (e *Engine) wanted() bool { return e.waking > 0 || e.contended.Load() > 0 }

// maxTurns is how often a call gives way to the same goroutines. Once is not
// enough, since the scheduler now and then resumes it ahead of them.
const maxTurns = 3

// giveWay lets other goroutines run, and have the lock.
func (e *Engine) giveWay() {
	e.mu.Unlock()
	runtime.Gosched()
	e.lock()
}

// spin polls for everyone until w is woken, ctx ends, or it is time to sleep.
// It keeps the lock between passes, and lends it to whoever asks.
func (e *Engine) spin(ctx context.Context, w *waiter) {
	if e.cfg.NoSpin {
		return
	}
	e.polling = true
	worked := false
	e.spinner.restart()
	for pass := 1; !w.woken; pass++ {
		worked = e.progress() || worked
		if w.woken {
			break
		}
		if e.wanted() || e.sharing > 0 {
			e.giveWay()
			for turn := 1; turn < maxTurns && e.waking > 0; turn++ {
				e.giveWay()
			}
		}
		if !e.spinner.due(pass) {
			continue
		}
		if pass == 1 {
			if e.keepCore(w); w.woken {
				break
			}
			if e.spinner.yieldsUntimed() {
				e.mu.Unlock()
				schedYield()
				e.lock()
				continue
			}
		}
		now := monotonic()
		next := e.spinner.look(now, worked)
		if next == sleep || ctx.Err() != nil {
			break
		}
		if next != keepSpinning {
			if next != yieldCore {
				e.postponeStandby(now)
			}
			started := e.started
			e.mu.Unlock()
			y := next.take(now, &e.load)
			e.lock()
			y.served = e.started - started
			e.spinner.learn(next, y)
		}
		worked = false
	}
	e.polling = false
}

// postponeStandby keeps the background goroutine from looking in as the polling
// waiter gives way. It would find nothing to do, and hold up the next message.
func (e *Engine) postponeStandby(now time.Duration) {
	if !e.asleep && now-e.postponed > standby/2 {
		e.postponed = now
		e.cfg.Sleeper.Postpone(standby)
	}
}

// park sleeps until w is unparked or ctx ends.
func (e *Engine) park(ctx context.Context, w *waiter) error {
	e.parked.push(&w.node)
	e.awaited++
	e.mu.Unlock()
	var err error
	if done := ctx.Done(); done == nil {
		<-w.bell
	} else {
		select {
		case <-w.bell:
		case <-done:
			err = ctx.Err()
		}
	}
	e.lock()
	if w.node.linked() {
		w.node.unlink()
		e.awaited--
		return err
	}
	if err != nil {
		<-w.bell // it rang as ctx ended
	}
	e.waking--
	return err
}

func (e *Engine) unpark(w *waiter) {
	if w.node.linked() {
		w.node.unlink()
		e.awaited--
		e.waking++
		w.bell <- struct{}{}
	}
}

// runBackground makes progress whenever the program does not. It takes the lock.
func (e *Engine) runBackground() {
	e.lock()
	defer e.mu.Unlock()
	for !e.stopped {
		limit, rest := e.tend()
		e.mu.Unlock()
		if rest {
			e.rest(limit)
		} else {
			runtime.Gosched()
			e.lock()
		}
	}
}

// rest sleeps, and returns with the lock. A mere tick of the standby timer does
// not take the lock from a program that is using it.
func (e *Engine) rest(limit time.Duration) {
	for !e.cfg.Sleeper.Sleep(limit) {
		if e.mu.TryLock() {
			return
		}
	}
	e.lock()
}

// tend is one look by the background goroutine. It says whether to sleep, and
// for how long. While the program is active the links stay unarmed, which
// spares its peers a doorbell for each message.
func (e *Engine) tend() (limit time.Duration, rest bool) {
	e.asleep = false
	if e.polling || e.waking > 0 {
		e.armed = false // a wake-up may have spent it
		return standby, true
	}
	active := e.visited
	worked := e.progress()
	switch {
	case e.waking > 0:
		return standby, true
	case active && e.awaited == 0:
		e.visited = false
		return standby, true
	}
	e.asleep = !worked && e.arm()
	e.visited = false
	return 0, e.asleep
}

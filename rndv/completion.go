package rndv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// Mode says how a completion call treats its requests.
type Mode uint8

// The modes.
const (
	Wait Mode = iota // block, then collect
	Test             // collect what has completed
	Peek             // report what has completed, and leave it
)

// Undefined is the index or count when no request is active.
const Undefined = -1

// standing is what a completion call finds behind a request.
type standing uint8

const (
	idle standing = iota // null or inactive
	running
	ended // completed, or stale
)

// call is one completion call. Every form reads requests through standing and
// outcome, so that no two can disagree.
type call struct {
	engine *Engine // locked; nil if every request is null
	mode   Mode
	// since is Engine.started when the call began. An activation after that is
	// not the one that the call came for: somebody else collected and restarted it.
	since    uint64
	failures []error
	stale    bool
}

func newCall(e *Engine, mode Mode) call {
	if e == nil {
		return call{mode: mode}
	}
	e.lock()
	e.flush()
	return call{engine: e, mode: mode, since: e.started}
}

// poll makes the one pass of a call that does not wait.
func (c *call) poll() {
	if c.mode != Wait && c.engine != nil {
		c.engine.progress()
	}
}

func (c *call) end() {
	if c.engine != nil {
		c.engine.unlock()
	}
}

// standing returns r's op too, unless r is null or stale.
func (c *call) standing(r Ref) (standing, *op) {
	if r.engine == nil {
		return idle, nil
	}
	o := c.engine.lookup(r)
	switch {
	case o == nil:
		return ended, nil
	case o.phase == inactive || o.persistent && o.order > c.since:
		return idle, o
	case o.phase == done:
		return ended, o
	}
	return running, o
}

// outcome collects a request that is not running, and writes its whole status
// unless that is nil. It reports whether the request is now stale.
func (c *call) outcome(s standing, o *op, status *Status) (stale bool, err error) {
	if s == idle || o == nil {
		if status != nil {
			*status = EmptyStatus()
		}
		c.stale = c.stale || s == ended
		return s == ended, nil
	}
	if err = o.status.Err; status != nil {
		*status = o.status
	}
	switch {
	case c.mode == Peek:
	case o.persistent:
		o.phase = inactive
	default:
		c.engine.release(o)
		return true, err
	}
	return false, err
}

// report is outcome for entry i of several, whose status is entry n of statuses.
func report[R ~Ref](c *call, reqs []R, i int, statuses []Status, n int) {
	var status *Status
	if statuses != nil {
		status = &statuses[n]
	}
	s, o := c.standing(Ref(reqs[i]))
	stale, err := c.outcome(s, o, status)
	if stale && c.mode != Peek {
		reqs[i] = R{}
	}
	if err != nil {
		c.failures = append(c.failures, fmt.Errorf("request %d: %w", i, err))
	}
}

// err sums up the outcomes of several requests.
func (c *call) err() error {
	var stale error
	if c.stale {
		stale = ErrStale
	}
	if c.failures == nil {
		return stale
	}
	return fmt.Errorf("%w: %w", ErrInStatus, errors.Join(append(c.failures, stale)...))
}

// One completes a single request, and writes its status.
func One(ctx context.Context, r Ref, mode Mode, status *Status) (completed bool, err error) {
	if r.engine != nil && r.engine.ops.Lookup(r.handle) == nil {
		*status = EmptyStatus()
		return true, ErrStale
	}
	c := newCall(r.engine, mode)
	s, o := c.standing(r)
	if s == running {
		c.poll()
		if completed, err = c.settle(ctx, r); !completed {
			c.end()
			*status = EmptyStatus()
			return false, err
		}
		s, o = c.standing(r)
	}
	if _, err = c.outcome(s, o, status); c.stale {
		err = ErrStale
	}
	c.end()
	return true, err
}

// settle reports whether r has stopped running, and in Wait mode waits for that.
func (c *call) settle(ctx context.Context, r Ref) (bool, error) {
	s, o := c.standing(r)
	if s != running || c.mode != Wait {
		return s != running, nil
	}
	err := c.engine.await(ctx, o)
	return err == nil, err
}

// All completes every request, or none.
func All[R ~Ref](ctx context.Context, reqs []R, statuses []Status, mode Mode) (completed bool, err error) {
	e, err := engineOf(reqs)
	if err != nil {
		return false, err
	}
	if err := checkRoom("statuses", statuses, len(reqs)); err != nil {
		return false, err
	}
	c := newCall(e, mode)
	defer c.end()
	c.poll()
	// The last request tends to end last, so going backwards usually blocks once.
	for i := len(reqs) - 1; i >= 0 && e != nil && e.anyRunning(); i-- {
		if o := e.ops.Lookup(Ref(reqs[i]).handle); o == nil || !o.phase.pending() {
			continue
		}
		if completed, err := c.settle(ctx, Ref(reqs[i])); !completed {
			for i := range min(len(statuses), len(reqs)) {
				statuses[i] = EmptyStatus()
			}
			return false, err
		}
	}
	i := 0
	if statuses == nil && mode != Peek && e != nil {
		i = collectPlain(e, reqs)
	}
	for ; i < len(reqs); i++ {
		report(&c, reqs, i, statuses, i)
	}
	return true, c.err()
}

// anyRunning counts tasks too, each of which has a hold.
func (e *Engine) anyRunning() bool { return e.pending > 0 || e.holds > 0 }

// collectPlain collects the leading requests that have nothing to report, as is
// most often true of all, and returns how many.
func collectPlain[R ~Ref](e *Engine, reqs []R) int {
	for i := range reqs {
		o := e.ops.Lookup(Ref(reqs[i]).handle)
		if o == nil || o.persistent || o.detached || o.status.Err != nil {
			return i
		}
		e.release(o)
		reqs[i] = R{}
	}
	return len(reqs)
}

// Any completes the first request that has ended.
func Any[R ~Ref](ctx context.Context, reqs []R, mode Mode) (index int, status Status, completed bool, err error) {
	indices, statuses := [1]int{Undefined}, [1]Status{EmptyStatus()}
	n, err := some(ctx, reqs, indices[:], statuses[:], mode)
	return indices[0], statuses[0], n != 0, err
}

// Some completes every request that has ended, and returns how many.
func Some[R ~Ref](ctx context.Context, reqs []R, indices []int, statuses []Status, mode Mode) (int, error) {
	if indices == nil {
		indices = []int{}
	}
	if err := cmp.Or(checkRoom("indices", indices, len(reqs)), checkRoom("statuses", statuses, len(reqs))); err != nil {
		return 0, err
	}
	return some(ctx, reqs, indices, statuses, mode)
}

// some completes at most len(indices) requests.
func some[R ~Ref](ctx context.Context, reqs []R, indices []int, statuses []Status, mode Mode) (int, error) {
	e, err := engineOf(reqs)
	if err != nil {
		return 0, err
	}
	c := newCall(e, mode)
	defer c.end()
	c.poll()
	for {
		n, active := 0, false
		for i := 0; i < len(reqs) && n < len(indices); i++ {
			if Ref(reqs[i]).engine == nil {
				continue
			}
			s, _ := c.standing(Ref(reqs[i]))
			active = active || s != idle
			if s == ended {
				indices[n] = i
				report(&c, reqs, i, statuses, n)
				n++
			}
		}
		if !active {
			return Undefined, nil
		}
		if n > 0 || mode != Wait {
			return n, c.err()
		}
		if err := awaitAny(ctx, &c, reqs); err != nil {
			return 0, err
		}
	}
}

// awaitAny blocks until one of the running requests stops, or ctx ends.
func awaitAny[R ~Ref](ctx context.Context, c *call, reqs []R) error {
	w := c.engine.newWaiter()
	for _, r := range reqs {
		if s, o := c.standing(Ref(r)); s == running {
			o.waiters = append(o.waiters, w)
		}
	}
	err := c.engine.block(ctx, w)
	for _, r := range reqs {
		if s, o := c.standing(Ref(r)); s == running {
			forget(&o.waiters, w)
		}
	}
	return err
}

// checkRoom accepts a nil slice, which stands for results that are not wanted.
func checkRoom[T any](name string, results []T, requests int) error {
	if results != nil && len(results) < requests {
		return fmt.Errorf("%w: %s has length %d; it needs one entry for each of the %d requests",
			ErrInvalid, name, len(results), requests)
	}
	return nil
}

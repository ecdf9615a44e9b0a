package rndv

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/reqtable"
)

// PeerID names a process within an engine. Members of the job have their world rank.
type PeerID int

// Network makes an engine's connections, and hands them to [Engine.Attach].
type Network interface {
	// Connect is called with the lock held, once per peer, and must not block.
	Connect(PeerID)
	// Close is called without the lock, with what later callers are to be told.
	// No Attach follows its return.
	Close(cause error)
}

// Config is what an engine needs from its session.
type Config struct {
	Self    PeerID
	Sleeper link.Sleeper
	Gate    *Gate
	// Linger bounds how long a freed engine waits without progress, and Grace
	// how long a transfer that its caller has given up on may stall.
	Linger, Grace time.Duration
	// NoSpin makes waiters sleep at once, as they must under a simulated clock.
	NoSpin bool
	// Strangers says that no peer is trusted. Each is a [Stream], and any other
	// record (a Bind, an Offer, data beyond the window) ends its connection.
	Strangers bool
	// Released is the last step of teardown. It runs after the links have closed.
	Released func() error
}

// Engine runs the protocol for one session.
type Engine struct {
	mu        sync.Mutex
	contended atomic.Int32 // goroutines that want mu; the poller lends it to them

	cfg     Config
	links   []link.Link
	network Network

	ops reqtable.Table[op]
	// tickets name offers and flushes on the wire. A request's own handle will
	// not do: a persistent one keeps it from one activation to the next.
	tickets  reqtable.Table[*op]
	pending  int    // ops that have started and not completed
	started  uint64 // ops that have ever started; gives each its order
	advanced uint64 // rises whenever a pending op gets nearer its end

	peers     map[PeerID]*peer
	guests    PeerID           // how many there have been
	departed  map[string]Stats // the traffic of forgotten guests, by link
	connected int              // peers whose connection is not yet fully closed
	busy      list[peer]       // peers with work for pump
	held      list[peer]       // peers with a frame that is still being filled
	flushes   uint64           // how often held was emptied; a burst ends with each

	contexts  map[wire.Name]*Context
	opened    int                    // contexts that count toward maxContexts
	revoked   map[*Context]struct{}  // settled, and kept for members that are not connected
	families  map[wire.Family]uint64 // the next ordinal in each
	wildcards int                    // pending receives that any source may still match
	messages  messagePool
	regions   reqtable.Table[*Region]

	aborted *link.AbortError

	progressState
	teardownState
}

// New returns an engine that does nothing until Start.
func New(cfg Config) *Engine {
	e := &Engine{
		cfg:      cfg,
		peers:    map[PeerID]*peer{},
		departed: map[string]Stats{},
		contexts: map[wire.Name]*Context{},
		revoked:  map[*Context]struct{}{},
		families: map[wire.Family]uint64{},
	}
	e.spinner.least = leastSpin()
	e.nudge = make(chan struct{}, 1)
	e.done = make(chan struct{})
	return e
}

// Start gives the engine its links, which it will close, and begins background
// progress. open runs under the lock, so no Attach can come too early.
func (e *Engine) Start(links []link.Link, open func() Network) {
	e.lock()
	defer e.unlock()
	e.links, e.network = links, open()
	e.background.Go(e.runBackground)
}

// Host returns the engine as its links see it.
func (e *Engine) Host() link.Host { return host{e.cfg.Sleeper, e} }

type host struct {
	link.Notifier
	engine *Engine
}

func (h host) Lock() { h.engine.lock() }

// Unlock assumes that the holder changed a link, which may then need arming anew.
func (h host) Unlock() {
	if e := h.engine; !e.stopped {
		e.armed, e.asleep = false, false
		h.Wake()
	}
	h.engine.mu.Unlock()
}

func (e *Engine) lock() {
	if !e.mu.TryLock() {
		e.contended.Add(1)
		e.mu.Lock()
		e.contended.Add(-1)
	}
}

// unlock first makes sure that somebody will carry on the caller's work.
func (e *Engine) unlock() {
	if !e.polling && !e.armed && (e.asleep || e.awaited > 0) {
		e.findSuccessor()
	}
	e.mu.Unlock()
}

// locked runs f under the lock, from a timer or a goroutine of the engine's own,
// and then acts on whatever f queued.
func (e *Engine) locked(f func()) {
	e.lock()
	defer e.unlock()
	if !e.stopped {
		f()
		e.progress()
		e.nudgeTeardown()
	}
}

// Adopt prepares m for transfers on every link.
func (e *Engine) Adopt(m *link.Memory) error {
	e.lock()
	defer e.unlock()
	if err := e.usable(); err != nil {
		return err
	}
	for _, l := range e.links {
		l.Adopt(m)
	}
	return nil
}

// Forget undoes Adopt. It returns false if the links are being closed, which
// has the same effect by the time of Done.
func (e *Engine) Forget(m *link.Memory) bool {
	e.lock()
	defer e.unlock()
	if e.stopped {
		return false
	}
	for _, l := range e.links {
		l.Forget(m)
	}
	return true
}

// Usable returns the error that a new operation would get from the session's state.
func (e *Engine) Usable() error {
	e.lock()
	defer e.unlock()
	return e.usable()
}

func (e *Engine) usable() error {
	switch {
	case !e.closing:
		return nil
	case e.aborted != nil:
		return fmt.Errorf("%w: %w", ErrClosed, e.aborted)
	}
	return errSessionClosed
}

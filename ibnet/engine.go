package ibnet

import (
	"fmt"
	"log/slog"
	"sync"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/stack"
	"github.com/ibex-rdma/ibex/rndv"
)

// engine is a stack that lasts as long as its listener, dials and connections.
// It shares no link, and so no protection domain, with any session.
type engine struct {
	stack.Stack
	users    int      // guarded by engines
	sharedAs identity // zero for a listener's
}

// identity is equal for dialers whose settings are.
type identity struct {
	settings string
	logger   *slog.Logger
}

var engines = struct {
	sync.Mutex
	shared map[identity]*engine
}{shared: map[identity]*engine{}}

// openEngine returns a new engine with one user.
func openEngine(o Options) (*engine, error) {
	resolved, err := config.Resolve(o.config())
	if err != nil {
		return nil, err
	}
	s, err := stack.Open(resolved, rndv.Config{Strangers: true, Released: func() error { return nil }}, nil)
	if err != nil {
		return nil, err
	}
	return &engine{Stack: s, users: 1}, nil
}

// shareEngine adds a user to the dialers' engine for these settings.
func shareEngine(o Options) (*engine, error) {
	values, err := config.Explain(o.config())
	if err != nil {
		return nil, err
	}
	id := identity{logger: o.Logger}
	for _, v := range values {
		id.settings += fmt.Sprintf("%q", v.Value)
	}
	engines.Lock()
	defer engines.Unlock()
	if e := engines.shared[id]; e != nil {
		e.users++
		return e, nil
	}
	e, err := openEngine(o)
	if err == nil {
		e.sharedAs, engines.shared[id] = id, e
	}
	return e, err
}

// retain adds a user. The caller is one already.
func (e *engine) retain() {
	engines.Lock()
	defer engines.Unlock()
	e.users++
}

// release takes away a user. After the last, the engine closes in the background.
func (e *engine) release() {
	engines.Lock()
	e.users--
	last := e.users == 0
	if last {
		delete(engines.shared, e.sharedAs)
	}
	engines.Unlock()
	if last {
		e.Engine.Free()
	}
}

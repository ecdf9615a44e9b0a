package session

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/internal/stack"
	"github.com/ibex-rdma/ibex/rndv"
)

// Session is a process's membership in a job. It shares no connection, queue or
// request with any other session.
type Session struct {
	options config.Options
	job     job
	door    *mesh.Door
	engine  *rndv.Engine
	gate    *rndv.Gate // nil unless the program promised one call at a time
	memory  allocations

	worldMu sync.Mutex
	world   *Comm
}

// Init opens a session. It never waits for another process.
func Init(ctx context.Context, options Options) (*Session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s, err := open(config.Options(options), joinJob)
	if err != nil {
		return nil, fmt.Errorf("ibex: Init: %w", err)
	}
	return s, nil
}

// job is what a session knows of the processes that it was started with.
type job interface {
	Rank() int
	Size() int
	Formed(context.Context) error
	Hosts() []int
}

// joiner finds the job, and starts an engine in it. A simulation brings its own.
type joiner func(config.Options, rndv.Config) (job, stack.Stack, error)

func joinJob(options config.Options, cfg rndv.Config) (job, stack.Stack, error) {
	j, err := mesh.Join(options)
	if err != nil {
		return nil, stack.Stack{}, err
	}
	cfg.Self = rndv.PeerID(j.Rank())
	running, err := stack.Open(options, cfg, j)
	return j, running, err
}

func open(asked config.Options, join joiner) (*Session, error) {
	options, err := config.Resolve(asked)
	if err != nil {
		return nil, err
	}
	s := &Session{options: options}
	// Only the program can promise to make one call at a time, and only while
	// the operator does not raise its level is it held to that.
	if asked.ThreadLevel != config.ThreadDefault && max(asked.ThreadLevel, options.ThreadLevel) < ThreadMultiple {
		s.gate = new(rndv.Gate)
	}
	j, running, err := join(options, rndv.Config{Gate: s.gate, Released: s.memory.close})
	s.job, s.engine, s.door = j, running.Engine, running.Door
	return s, err
}

// ThreadLevel reports the level provided: IBEX_THREAD_LEVEL if it is set, and
// otherwise the one asked for.
func (s *Session) ThreadLevel() ThreadLevel { return s.options.ThreadLevel }

// World returns the communicator over the process set "mpi://WORLD", once every
// rank of the job has called Init. It returns the same one until that is freed.
func (s *Session) World(ctx context.Context) (*Comm, error) {
	group, err := s.Group(ctx, WorldSet)
	if err != nil {
		return nil, err
	}
	s.worldMu.Lock()
	defer s.worldMu.Unlock()
	if s.world == nil || errors.Is(s.world.context.Usable(), ErrClosed) {
		world, err := s.newComm(family("world", nil, nil), group, worldHints())
		if err != nil {
			return nil, err
		}
		s.world = world
	}
	return s.world, nil
}

// Finalize ends the session, and returns nil only if everything that was sent
// has arrived. It cancels unmatched receives, completes sends, awaits an
// acknowledgement from each connected peer, and releases all resources.
//
// It is no barrier: peers acknowledge in the background, whatever their programs
// are doing. It does wait for a large send to be received, and for every rank to
// have called Init once. When ctx ends, it still releases everything, and its
// error has a [PeerError] for each peer that it awaited.
//
// Finalize may follow Free, or another Finalize.
func (s *Session) Finalize(ctx context.Context) error {
	err := s.engine.Finalize(ctx)
	// A process that left before the job had formed would strand the others.
	if formed := s.job.Formed(ctx); formed != nil {
		return errors.Join(err, fmt.Errorf("ibex: %w", formed))
	}
	return err
}

// Free marks the session for teardown and returns at once. New operations are
// refused. Pending ones, receives included, complete in the background, and
// their requests can still be waited for. Then the session closes as Finalize
// would. If nothing advances for [Options.Linger], it stops waiting.
//
// The work goes on only while the process lives: to be sure of delivery, wait
// for [Session.Done]. Free does nothing to a session that is already ending.
func (s *Session) Free() { s.engine.Free() }

// Done is closed once Finalize, Free or Abort has released everything.
func (s *Session) Done() <-chan struct{} { return s.engine.Done() }

// Err tells how teardown went, as Finalize does. It is nil until Done is closed.
func (s *Session) Err() error { return s.engine.Err() }

// Abort ends the session, here and on every other rank, without completing
// anything. Operations that are pending or come later fail with an [AbortError]
// that has cause's text. Abort returns once the peers have been told, or after
// [Options.Grace] if some cannot be reached. It exits no process.
func (s *Session) Abort(cause error) {
	text := "no reason given"
	if cause != nil {
		text = cause.Error()
	}
	s.engine.Abort(text, consecutive(s.job.Size()))
	<-s.Done()
}

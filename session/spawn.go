package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/launch"
	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/rndv"
)

// Keys of [Session.Spawn]'s info that steer the launch. They are no hints.
const (
	// SpawnDir is the children's working folder.
	SpawnDir = "wdir"
	// SpawnEnv holds NAME=value entries for the children's environment, one a line.
	SpawnEnv = "env"
)

// Children are the processes that one Spawn started. They are a job of their
// own, in which the first failure ends the rest, and they do not outlive this process.
type Children struct {
	kill   context.CancelCauseFunc
	exited chan struct{}
	err    error
}

// Wait waits until the children have exited, and returns the first failure.
func (c *Children) Wait(ctx context.Context) error {
	select {
	case <-c.exited:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Kill ends the children, and returns once they have exited.
func (c *Children) Kill() {
	c.kill(errors.New("ibex: the children were killed"))
	<-c.exited
}

// Spawn runs n copies of a command on this host, and waits until each has called
// [Session.Parent]. In the communicator this process is rank 0, and the child of
// world rank r is rank r+1. info holds its hints, and may hold [SpawnDir] and
// [SpawnEnv]; [HintMemoryAllocKinds] also goes to the children's world.
func (s *Session) Spawn(ctx context.Context, n int, command []string, info Info) (*Comm, *Children, error) {
	key := rand.Text()
	if err := s.checkCall(ctx, key, info); err != nil {
		return nil, nil, err
	}
	if n < 1 || n > config.MaxRanks || len(command) == 0 {
		return nil, nil, fmt.Errorf("%w: Spawn needs a command, and from 1 to %d children", ErrInvalid, config.MaxRanks)
	}
	b := &brood{session: s, members: []rndv.PeerID{s.self()}, arrived: map[rndv.PeerID]bool{}, all: make(chan struct{})}
	for range n {
		b.members = append(b.members, s.engine.NewGuest())
	}
	comm, err := s.newComm(spawnFamily(key), Group{s, b.members}, info)
	if err != nil {
		b.loseAbsent()
		return nil, nil, err
	}
	spec := launch.Spec{Ranks: n, Command: command, Dir: info.value(SpawnDir), Env: []string{
		"IBEX_LINK=" + s.options.Link,
		config.EnvMemoryKinds + "=" + comm.Info()[HintMemoryAllocKinds],
	}}
	for entry := range strings.Lines(info.value(SpawnEnv)) {
		spec.Env = append(spec.Env, strings.TrimRight(entry, "\r\n"))
	}
	children, err := b.raise(ctx, key, spec)
	if err != nil {
		comm.Free()
		return nil, nil, s.doorError("Spawn", err)
	}
	return comm, children, nil
}

func spawnFamily(key string) wire.Family { return family("spawn", []byte(key), nil) }

func spawnPass(key string) mesh.Pass { return mesh.Pass{Key: key, Service: "spawn"} }

// brood gathers the children of one Spawn.
type brood struct {
	session *Session
	members []rndv.PeerID // the parent, then the children

	mu      sync.Mutex
	arrived map[rndv.PeerID]bool
	all     chan struct{} // closed when every child has arrived
}

func (b *brood) raise(ctx context.Context, key string, spec launch.Spec) (*Children, error) {
	defer b.loseAbsent()
	l, err := b.session.door.Listen("tcp", "127.0.0.1:0", spawnPass(key), b.admit)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	spec.Env = append(spec.Env, config.EnvParent+"="+key+"@"+l.Addr().String())

	running, kill := context.WithCancelCause(context.Background())
	children := &Children{kill: kill, exited: make(chan struct{})}
	go func() {
		defer close(children.exited)
		children.err = launch.Run(running, spec)
	}()
	select {
	case <-b.all:
	case <-children.exited:
		err = cmp.Or(children.err, errors.New("the children exited without calling Parent"))
	case <-l.Closed():
		err = ErrClosed
	case <-ctx.Done():
		err = fmt.Errorf("not every child has called Parent: %w", ctx.Err())
	}
	l.Close()
	if len(b.arrived) < spec.Ranks {
		children.Kill()
		return nil, err
	}
	return children, nil
}

// admit attaches a child. One that calls twice, or by a wrong number, is hung up on.
func (b *brood) admit(g mesh.Guest) {
	defer g.Taken()
	b.mu.Lock()
	defer b.mu.Unlock()
	children := b.members[1:]
	if g.Number < 0 || g.Number >= len(children) || b.arrived[children[g.Number]] {
		if comm, err := b.session.pairWith(g, 0, nil); err == nil {
			comm.Free()
		}
		return
	}
	b.session.engine.Attach(children[g.Number], g.Connection, nil)
	if b.arrived[children[g.Number]] = true; len(b.arrived) == len(children) {
		close(b.all)
	}
}

func (b *brood) loseAbsent() {
	for _, child := range b.members[1:] {
		if !b.arrived[child] {
			b.session.engine.Attach(child, link.Connection{}, ErrPeerClosed)
		}
	}
}

// Parent returns the communicator that [Session.Spawn] returns in the process
// that started this one, or nil if none did. One session of each child calls it, once.
func (s *Session) Parent(ctx context.Context, info Info) (comm *Comm, err error) {
	key, address, spawned := strings.Cut(config.Inherited().Parent, "@")
	if !spawned {
		return nil, nil
	}
	if err := s.checkCall(ctx, key, info); err != nil {
		return nil, err
	}
	siblings, err := s.Group(ctx, WorldSet)
	if err != nil {
		return nil, err
	}
	dialErr := s.door.Dial(ctx, "tcp", address, spawnPass(key), s.job.Rank(), func(g mesh.Guest) {
		parent := s.engine.NewGuest()
		comm, err = s.newComm(spawnFamily(key), Group{s, slices.Insert(siblings.members, 0, parent)}, info)
		s.engine.Attach(parent, g.Connection, nil)
	})
	return comm, cmp.Or(s.doorError("Parent", dialErr), err)
}

// worldHints are those that a parent has passed down.
func worldHints() Info { return Info{HintMemoryAllocKinds: config.Inherited().MemoryKinds} }

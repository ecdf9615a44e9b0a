package session

import (
	"cmp"
	"context"
	"fmt"
	"net"

	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/rndv"
)

// Listener takes calls from sessions in other jobs, or in none.
type Listener struct {
	session *Session
	calls   *mesh.Listener
	waiting chan caller // has room for the whole backlog
}

type caller struct {
	comm  *Comm
	taken func()
}

// Listen takes calls at a TCP address such as ":7000", from sessions that Dial
// it with the same key. The address only starts a connection; messages then go
// over the best link, as within a job. Make the key long and random.
func (s *Session) Listen(ctx context.Context, address, key string) (*Listener, error) {
	if err := s.checkCall(ctx, key, nil); err != nil {
		return nil, err
	}
	return s.listen(address, mesh.Pass{Key: key, Service: "session"})
}

func (s *Session) listen(address string, pass mesh.Pass) (_ *Listener, err error) {
	l := &Listener{session: s, waiting: make(chan caller, mesh.Backlog)}
	l.calls, err = s.door.Listen("tcp", address, pass, func(g mesh.Guest) {
		if comm, err := s.pairWith(g, 0, nil); err == nil {
			l.waiting <- caller{comm, g.Taken}
		} else { // the session is ending or full, and has hung up
			g.Taken()
		}
	})
	if err != nil {
		return nil, s.doorError("Listen", err)
	}
	return l, nil
}

// Addr returns the address at which the listener takes calls.
func (l *Listener) Addr() net.Addr { return l.calls.Addr() }

var errListenerClosed = fmt.Errorf("%w: the listener or its session was closed", ErrClosed)

// Accept waits for a call, and returns a communicator in which this process is
// rank 0 and the caller rank 1. The connection ends when that communicator, and
// every one made from it, has been freed or disconnected.
func (l *Listener) Accept(ctx context.Context, info Info) (*Comm, error) {
	if _, err := l.session.defaultHints().with(info); err != nil {
		return nil, err
	}
	select {
	case c := <-l.waiting:
		c.taken()
		if err := c.comm.SetInfo(info); err != nil {
			return nil, err
		}
		return c.comm, nil
	case <-l.calls.Closed():
		return nil, errListenerClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close stops listening, and hangs up on callers that were not accepted.
// Accepted communicators are unaffected.
func (l *Listener) Close() {
	l.calls.Close()
	for {
		select {
		case c := <-l.waiting:
			c.comm.Free()
		default:
			return
		}
	}
}

// Dial calls a [Listener] at host:port, and returns a communicator in which the
// listener is rank 0 and this process rank 1.
func (s *Session) Dial(ctx context.Context, address, key string, info Info) (*Comm, error) {
	if err := s.checkCall(ctx, key, info); err != nil {
		return nil, err
	}
	return s.dial(ctx, address, mesh.Pass{Key: key, Service: "session"}, info)
}

func (s *Session) dial(ctx context.Context, address string, pass mesh.Pass, info Info) (comm *Comm, err error) {
	dialErr := s.door.Dial(ctx, "tcp", address, pass, 0, func(g mesh.Guest) { comm, err = s.pairWith(g, 1, info) })
	return comm, cmp.Or(s.doorError("Dial "+address, dialErr), err)
}

// pairWith makes the communicator of this process, at the given rank, and a guest.
func (s *Session) pairWith(g mesh.Guest, rank int, info Info) (*Comm, error) {
	guest := s.engine.NewGuest()
	members := []rndv.PeerID{guest, guest}
	members[rank] = s.self()
	defer s.engine.Attach(guest, g.Connection, nil)
	return s.newComm(family("guest", g.Token[:], nil), Group{s, members}, info)
}

// checkCall refuses what would otherwise fail only after the peer was troubled.
func (s *Session) checkCall(ctx context.Context, key string, info Info) error {
	if key == "" {
		return fmt.Errorf("%w: the key is empty; give both ends the same long, random one", ErrInvalid)
	}
	_, err := s.defaultHints().with(info)
	return cmp.Or(ctx.Err(), s.engine.Usable(), err)
}

func (s *Session) doorError(call string, err error) error {
	if err == nil {
		return nil
	}
	if closed := s.engine.Usable(); closed != nil {
		return closed
	}
	return fmt.Errorf("ibex: %s: %w", call, err)
}

package ibnet

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/ibex-rdma/ibex/internal/mesh"
)

// ListenConfig holds the options for listening. The zero value is ready.
type ListenConfig struct {
	// Key, if set, turns away dialers that do not prove it. Make it long and random.
	Key     string
	Options Options
}

// Listen takes ibnet connections at an address such as ":7000", on "tcp", "tcp4"
// or "tcp6". Accept returns each as a [*Conn].
func Listen(network, address string) (net.Listener, error) {
	return new(ListenConfig).Listen(context.Background(), network, address)
}

// Listen is [Listen] with lc's options. ctx has no effect once it has returned.
func (lc *ListenConfig) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	l := &listener{network: network, waiting: make(chan caller, mesh.Backlog)}
	err := cmp.Or(checkNetwork(network), ctx.Err())
	if err == nil {
		err = l.open(lc, address)
	}
	if err != nil {
		return nil, setupError("listen", network, address, err)
	}
	return l, nil
}

// listener has an engine of its own, which its connections share.
type listener struct {
	network string
	engine  *engine
	calls   *mesh.Listener
	waiting chan caller // has room for the whole backlog
	closed  atomic.Bool
}

type caller struct {
	conn  *Conn
	taken func()
}

func (l *listener) open(lc *ListenConfig, address string) (err error) {
	if l.engine, err = openEngine(lc.Options); err != nil {
		return err
	}
	if l.calls, err = l.engine.Door.Listen(l.network, address, pass(lc.Key), l.admit); err != nil {
		l.engine.release()
	}
	return err
}

func (l *listener) admit(g mesh.Guest) {
	conn, err := newConn(l.engine, l.network, g)
	if err != nil {
		g.Taken()
		return
	}
	l.waiting <- caller{conn, g.Taken}
}

func (l *listener) Addr() net.Addr { return l.calls.Addr() }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.waiting:
		c.taken()
		return c.conn, nil
	case <-l.calls.Closed():
		return nil, l.closedError("accept")
	}
}

var errNotAccepted = errors.New("the listener closed without accepting")

// Close resets the connections that were not accepted, and leaves the others.
func (l *listener) Close() error {
	if l.closed.Swap(true) {
		return l.closedError("close")
	}
	l.calls.Close()
	defer l.engine.release()
	for {
		select {
		case c := <-l.waiting:
			c.conn.reset(errNotAccepted)
		default:
			return nil
		}
	}
}

func (l *listener) closedError(op string) error {
	return &net.OpError{Op: op, Net: l.network, Addr: l.Addr(), Err: net.ErrClosed}
}

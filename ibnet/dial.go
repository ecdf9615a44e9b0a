package ibnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/internal/mesh/channel"
)

// Dialer holds the options for connecting. The zero value is ready. Dialers with
// equal Options share an engine: its queues, locked memory and background goroutine.
type Dialer struct {
	// Timeout and Deadline bound a dial, as in [net.Dialer].
	Timeout  time.Duration
	Deadline time.Time
	// Key must equal the listener's, which may be empty.
	Key     string
	Options Options
}

// Dial connects to an ibnet listener at host:port, on "tcp", "tcp4" or "tcp6".
// The connection is a [*Conn].
func Dial(network, address string) (net.Conn, error) { return new(Dialer).Dial(network, address) }

// Dial is DialContext with no context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialContext is [Dial] with d's options. ctx has no effect once it has returned.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}
	if !d.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, d.Deadline)
		defer cancel()
	}
	conn, err := d.dial(ctx, network, address)
	if err != nil {
		return nil, setupError("dial", network, address, cmp.Or(ctx.Err(), err))
	}
	return conn, nil
}

func (d *Dialer) dial(ctx context.Context, network, address string) (conn *Conn, err error) {
	if err := checkNetwork(network); err != nil {
		return nil, err
	}
	e, err := shareEngine(d.Options)
	if err != nil {
		return nil, err
	}
	defer e.release()
	dialErr := e.Door.Dial(ctx, network, address, pass(d.Key), 0, func(g mesh.Guest) { conn, err = newConn(e, network, g) })
	return conn, cmp.Or(explain(dialErr), err)
}

// explain adds the cure to a failure of the first exchange.
func explain(err error) error {
	switch {
	case errors.Is(err, channel.ErrWrongKey):
		return fmt.Errorf("%w; give Dialer.Key and ListenConfig.Key the same value", err)
	case errors.Is(err, channel.ErrStranger), channel.HungUp(err):
		return fmt.Errorf("%w; check that a listener from ibnet.Listen, not net.Listen, has that port", err)
	}
	return err
}

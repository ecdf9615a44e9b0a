package mesh

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/internal/mesh/pair"
	"github.com/ibex-rdma/ibex/link"
)

// Door connects one engine to processes that are not in its job.
type Door struct {
	id       [16]byte
	host     sync.Locker
	links    []link.Link
	liveness time.Duration
	log      *slog.Logger
	warnTCP  sync.Once

	ctx   context.Context // ends at Close, with its cause
	close context.CancelCauseFunc
	mu    sync.Mutex // orders tasks.Add against Close
	tasks sync.WaitGroup
}

// NewDoor returns a door to the given links, best first, which host guards.
func NewDoor(host sync.Locker, links []link.Link, liveness time.Duration, log *slog.Logger) *Door {
	d := &Door{host: host, links: links, liveness: liveness, log: log}
	rand.Read(d.id[:])
	d.ctx, d.close = context.WithCancelCause(context.Background())
	return d
}

// Close ends the door's listeners and handshakes, and tells their peers cause.
// Nothing is delivered after it returns.
func (d *Door) Close(cause error) {
	d.mu.Lock()
	d.close(cause)
	d.mu.Unlock()
	d.tasks.Wait()
}

// enter starts a task that Close ends and waits for. The caller calls leave.
func (d *Door) enter(ctx context.Context) (_ context.Context, leave func(), err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		return nil, nil, net.ErrClosed
	}
	d.tasks.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(d.ctx, func() { cancel(context.Cause(d.ctx)) })
	return ctx, func() {
		stop()
		cancel(nil)
		d.tasks.Done()
	}, nil
}

// Pass is what two processes must share to connect.
type Pass struct {
	Key string
	// Service names what they will speak, so that a key for one opens no other.
	Service string
}

func (d *Door) config(p Pass) channel.Config {
	return channel.Config{Key: []byte(p.Key), Service: p.Service, Liveness: d.liveness}
}

// Guest is a connection made through a door. Whoever it is delivered to owns it.
type Guest struct {
	link.Connection
	// Token is random, and the same at both ends.
	Token [16]byte
	// Number is what the dialer called itself.
	Number int
	// Local and Remote are the ends of the TCP connection that began it.
	Local, Remote net.Addr
	// Taken frees its place in a listener's backlog. It is nil at the dialer.
	Taken func()
}

// A knock is the dialer's first message on a channel to a listener.
type knock struct {
	Door   [16]byte
	Host   hostID
	Token  [16]byte
	Number int
	From   string `json:",omitempty"` // on the local socket, the dialer's end of the TCP connection
	Ticket string `json:",omitempty"` // set if the knock brings a link's socket instead
}

// A welcome answers a knock. If it names a local socket, the two share a host,
// and the dialer knocks again there so that descriptors can pass.
type welcome struct{ Local string }

const localPrefix = "@ibex-door-"

// Dial connects to a listener. deliver runs before Dial returns, and before Close does.
func (d *Door) Dial(ctx context.Context, network, address string, p Pass, number int, deliver func(Guest)) error {
	ctx, leave, err := d.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	k := knock{Door: d.id, Number: number}
	rand.Read(k.Token[:])
	if k.Host, err = thisHost(); err != nil {
		return err
	}
	var w welcome
	ch, err := d.knock(ctx, network, address, p, k, &w)
	if err != nil {
		return err
	}
	g := Guest{Token: k.Token, Number: number}
	g.Local, g.Remote = ch.Ends()
	if w.Local != "" {
		ch.Close()
		// The name is the listener's word, so it may lead only to another door.
		if strings.ContainsFunc(w.Local, func(r rune) bool { return r < '0' || r > 'Z' }) {
			return channel.ErrMalformed
		}
		k.From = g.Local.String()
		if ch, err = d.knock(ctx, "unix", localPrefix+w.Local, p, k, nil); err != nil {
			return err
		}
	}
	socket := pair.Redial(func(ctx context.Context, ticket string) (*channel.Channel, error) {
		return d.knock(ctx, "tcp", g.Remote.String(), p, knock{Ticket: ticket}, nil)
	})
	return d.negotiate(ctx, pair.End{Channel: ch, Socket: socket}, g, deliver)
}

func (d *Door) knock(ctx context.Context, network, address string, p Pass, k knock, reply any) (*channel.Channel, error) {
	ch, err := d.config(p).Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return ch, ring(ctx, ch, k, reply)
}

func (d *Door) negotiate(ctx context.Context, end pair.End, g Guest, deliver func(Guest)) (err error) {
	end.Links, end.Host = d.links, d.host
	if g.Connection, err = end.Negotiate(ctx); err != nil {
		return err
	}
	reportLink(d.log.With("peer", g.Remote), &d.warnTCP, d.links, g.Connection)
	deliver(g)
	return nil
}

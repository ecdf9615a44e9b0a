package mesh

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/internal/mesh/pair"
	"github.com/ibex-rdma/ibex/link"
)

// Listener takes the calls to one address.
type Listener struct {
	door    *Door
	addr    net.Addr
	host    hostID
	local   string
	tickets pair.Tickets
	deliver func(Guest)
	// backlog has an entry for each guest from its knock until Taken.
	backlog chan struct{}

	stop   context.CancelCauseFunc
	closed chan struct{}
}

// Backlog is how many guests may be connecting or unaccepted. More wait their turn.
const Backlog = 128

// handshakeLimit keeps a dialer that falls silent from holding a place in the backlog.
const handshakeLimit = time.Minute

// Listen takes calls at a TCP address. deliver runs on the listener's goroutines;
// each guest holds a place in the backlog until the owner calls its Taken.
func (d *Door) Listen(network, address string, p Pass, deliver func(Guest)) (_ *Listener, err error) {
	l := &Listener{door: d, local: rand.Text(), deliver: deliver, backlog: make(chan struct{}, Backlog), closed: make(chan struct{})}
	if l.host, err = thisHost(); err != nil {
		return nil, err
	}
	tcp, err := channel.Listen(network, address)
	if err != nil {
		return nil, err
	}
	unix, err := net.Listen("unix", localPrefix+l.local)
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	ctx, leave, err := d.enter(context.Background())
	if err != nil {
		return nil, errors.Join(err, tcp.Close(), unix.Close())
	}
	l.addr = tcp.Addr()
	ctx, l.stop = context.WithCancelCause(ctx)
	go func() {
		defer leave()
		defer close(l.closed)
		var serving sync.WaitGroup
		for _, socket := range []net.Listener{tcp, unix} {
			serving.Go(func() { d.config(p).Serve(ctx, socket, d.log, func(ch *channel.Channel) { l.answer(ctx, ch) }) })
		}
		serving.Wait()
	}()
	return l, nil
}

// Addr is the TCP address that dialers use.
func (l *Listener) Addr() net.Addr { return l.addr }

// Closed is closed once the listener or its door has, and nothing more is delivered.
func (l *Listener) Closed() <-chan struct{} { return l.closed }

// Close stops listening. Guests that were delivered stay connected.
func (l *Listener) Close() {
	l.stop(fmt.Errorf("%w: it no longer listens", link.ErrPeerClosed))
	<-l.closed
}

func (l *Listener) answer(ctx context.Context, ch *channel.Channel) {
	ctx, cancel := context.WithTimeout(ctx, handshakeLimit)
	defer cancel()
	var k knock
	switch err := ch.Expect(ctx, channel.Call, &k); {
	case err != nil:
		ch.Close()
	case k.Ticket != "":
		l.tickets.Redeem(k.Ticket, ch)
	case k.Door == l.door.id:
		ch.Refuse(errors.New("a session cannot dial itself; send to your own rank, or open a second session"))
	case k.Host == l.host && !ch.PassesFiles():
		_ = ch.SendValue(channel.Answer, welcome{l.local})
		ch.Close()
	default:
		l.admit(ctx, ch, k)
	}
}

func (l *Listener) admit(ctx context.Context, ch *channel.Channel, k knock) {
	select {
	case l.backlog <- struct{}{}:
	case <-ctx.Done():
		ch.Refuse(fmt.Errorf("the listener did not accept: %w", context.Cause(ctx)))
		return
	}
	g := Guest{Token: k.Token, Number: k.Number, Taken: func() { <-l.backlog }}
	if g.Local, g.Remote = ch.Ends(); ch.PassesFiles() {
		g.Local, g.Remote = l.addr, parseTCPAddr(k.From)
	}
	_ = ch.SendValue(channel.Answer, welcome{}) // a failure shows in the next step
	if err := l.door.negotiate(ctx, pair.End{Channel: ch, Leader: true, Socket: l.tickets.Await}, g, l.deliver); err != nil {
		l.door.log.Debug("could not connect a dialer", "peer", g.Remote, "reason", err)
		g.Taken()
	}
}

// parseTCPAddr gives the zero address for text that is none.
func parseTCPAddr(text string) net.Addr {
	addr, _ := netip.ParseAddrPort(text)
	return net.TCPAddrFromAddrPort(addr)
}

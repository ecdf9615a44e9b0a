package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/link"
)

// A call is the first message on a channel between two ranks.
type call struct {
	Rank     int // the caller's
	From, To incarnation
	Session  sessionID
	Ticket   string `json:",omitempty"` // set if the call brings a link's socket instead
}

// maxRedials bounds the calls to a listener that keeps hanging up.
const maxRedials = 10

// callSession returns a channel to rank once its session id has answered.
func (j *Job) callSession(ctx context.Context, rank int, id sessionID) (*channel.Channel, error) {
	if rank < 0 || rank >= j.Size() || rank == j.Rank() {
		return nil, fmt.Errorf("rank %d is not a peer of rank %d in a job of %d", rank, j.Rank(), j.Size())
	}
	if err := j.Formed(ctx); err != nil {
		return nil, err
	}
	peer, c := &j.cards[rank], call{Session: id}
	if peer.Host == j.self.Host {
		return j.callAt(ctx, rank, c, j.config, "unix", peer.unixAddress())
	}

	addrs := routes(peer.addrs, j.networks)
	if len(addrs) == 0 {
		return nil, fmt.Errorf("rank %d is on another host but has no address that this one lacks (it has %v)", rank, peer.addrs)
	}
	config := j.config
	config.DialTimeout = config.Liveness / time.Duration(len(addrs))
	var errs []error
	for _, addr := range addrs {
		ch, err := j.callAt(ctx, rank, c, config, "tcp", netip.AddrPortFrom(addr, peer.Port).String())
		if _, refused := errors.AsType[*channel.RefusedError](err); err == nil || refused || ctx.Err() != nil {
			return ch, err
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(errs...)
}

// callSocket returns a TCP channel to rank, by the route that control took.
func (j *Job) callSocket(ctx context.Context, rank int, control *channel.Channel, ticket string) (*channel.Channel, error) {
	_, addr := control.Addrs()
	address := netip.AddrPortFrom(cmp.Or(j.place.Loopback, addr), j.cards[rank].Port)
	return j.callAt(ctx, rank, call{Ticket: ticket}, j.config, "tcp", address.String())
}

// callAt dials again after a hang-up, which may mean that the peer is exiting or
// only that we were too slow for it. A refused connection tells which.
func (j *Job) callAt(ctx context.Context, rank int, c call, config channel.Config, network, address string) (*channel.Channel, error) {
	c.Rank, c.From, c.To = j.Rank(), j.self.Process, j.cards[rank].Process
	for redials := 0; ; {
		ch, err := config.Dial(ctx, network, address)
		if err == nil {
			if err = ring(ctx, ch, c, nil); err == nil {
				return ch, nil
			}
		}
		switch {
		case errors.Is(err, syscall.ECONNREFUSED):
			return nil, fmt.Errorf("%w: its process has exited (%w)", link.ErrPeerClosed, err)
		case errors.Is(err, channel.ErrWrongKey) || errors.Is(err, channel.ErrStranger):
			return nil, fmt.Errorf("%w: another process answers at %s (%w)", link.ErrPeerClosed, address, err)
		case errors.Is(err, syscall.EAGAIN): // a Unix socket's backlog is full, and its owner alive
		case channel.HungUp(err) && redials < maxRedials:
			redials++
		default:
			return nil, err
		}
		if !channel.Pause(ctx, time.Millisecond<<redials) {
			return nil, context.Cause(ctx)
		}
	}
}

// ring makes the call and waits for its answer. On failure it closes ch.
func ring(ctx context.Context, ch *channel.Channel, call, answer any) error {
	err := ch.SendValue(channel.Call, call)
	if err == nil {
		err = ch.Expect(ctx, channel.Answer, answer)
	}
	switch {
	case err == nil:
	case ctx.Err() != nil: // the peer may have just answered
		ch.Refuse(context.Cause(ctx))
	default:
		ch.Close()
	}
	return err
}

// answer passes a call to its session, waiting for that to open if need be.
func (j *Job) answer(ch *channel.Channel) {
	var c call
	switch err := ch.Expect(j.ctx, channel.Call, &c); {
	case err != nil:
		ch.Close()
	case c.To != j.self.Process:
		ch.Refuse(fmt.Errorf("%w: another process now has its address", link.ErrPeerClosed))
	case c.Rank < 0 || c.Rank >= j.Size() || c.Rank == j.Rank() || c.From != j.cards[c.Rank].Process:
		ch.Refuse(fmt.Errorf("rank %d knows another process as rank %d", j.Rank(), c.Rank))
	case c.Ticket != "":
		j.tickets.Redeem(c.Ticket, ch)
	default:
		j.route(c, ch)
	}
}

func (j *Job) route(c call, ch *channel.Channel) {
	for {
		j.mu.Lock()
		p, cause := j.sessions.find(c.Session)
		if p != nil {
			p.take(c.Rank, ch)
		}
		added := j.sessions.added
		j.mu.Unlock()
		switch {
		case p != nil:
			return
		case cause != nil:
			ch.Refuse(cause)
			return
		case !j.park(ch, added):
			ch.Close()
			return
		}
	}
}

var errSessionAdded = errors.New("a session has opened")

// park reports whether added closes while the caller still waits. A waiting
// caller sends nothing, unless it is leaving.
func (j *Job) park(ch *channel.Channel, added <-chan struct{}) bool {
	ctx, wake := context.WithCancelCause(j.ctx)
	defer wake(nil)
	j.tasks.Go(func() {
		select {
		case <-added:
			wake(errSessionAdded)
		case <-ctx.Done():
		}
	})
	m, err := ch.Recv(ctx, 0)
	m.Discard()
	return errors.Is(err, errSessionAdded)
}

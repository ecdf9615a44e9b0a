package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/internal/mesh/pair"
	"github.com/ibex-rdma/ibex/link"
)

// Port connects one session to its peers.
//
// When two ranks dial each other at once, the lower rank's call is the one used.
// The higher rank takes it and withdraws its own. The lower rank leaves the other
// call unanswered until it knows its own outcome, so that the higher one is never
// left waiting for a call that will not come.
type Port struct {
	job     *Job
	id      sessionID
	host    sync.Locker
	links   []link.Link
	deliver func(rank int, c link.Connection, err error)

	ctx   context.Context // ends at Close, with its cause
	close context.CancelCauseFunc
	tasks sync.WaitGroup   // grows only under job.mu, while ctx lives
	peers map[int]*attempt // guarded by job.mu
}

// An attempt is the one try at connecting to a rank.
type attempt struct {
	// withdraw ends our call. It is nil once a goroutine has claimed the attempt,
	// and with it the duty to settle it. job.mu guards it.
	withdraw context.CancelFunc
	settled  chan struct{} // closed once err is set
	err      error
}

// Open starts a session's port, which pairs with the ports that other ranks open
// with the same name and the same ordinal within that name. links come best
// first, and host is the lock that guards them.
//
// deliver is called once for each rank that either end asks to connect, on a
// goroutine of the port and without host held. It then owns c. It may be called
// before Open has returned.
func (j *Job) Open(name string, host sync.Locker, links []link.Link, deliver func(rank int, c link.Connection, err error)) *Port {
	p := &Port{job: j, host: host, links: links, deliver: deliver, peers: map[int]*attempt{}}
	p.ctx, p.close = context.WithCancelCause(context.Background())
	j.mu.Lock()
	defer j.mu.Unlock()
	p.id = j.sessions.add(name, p)
	return p
}

// Connect asks for a connection to another rank. It never blocks, and asking
// again changes nothing.
func (p *Port) Connect(rank int) {
	p.job.mu.Lock()
	defer p.job.mu.Unlock()
	if p.peers[rank] != nil || p.ctx.Err() != nil {
		return
	}
	calling, withdraw := context.WithCancel(p.ctx)
	a := &attempt{withdraw: withdraw, settled: make(chan struct{})}
	p.peers[rank] = a
	p.tasks.Go(func() { p.call(calling, rank, a) })
}

// Close ends the handshakes under way and gives cause to their peers, and to any
// that call later. Nothing is delivered after it returns. It waits for deliver,
// so it is called neither from there nor with host held.
func (p *Port) Close(cause error) {
	cause = cmp.Or(cause, link.ErrPeerClosed)
	p.job.mu.Lock()
	if p.ctx.Err() == nil {
		p.job.sessions.remove(p.id, cause)
		p.close(cause)
	}
	p.job.mu.Unlock()
	p.tasks.Wait()
}

// claim reports whether the caller is the first to claim a. job.mu is held.
func (a *attempt) claim() bool {
	if a.withdraw == nil {
		return false
	}
	a.withdraw()
	a.withdraw = nil
	return true
}

// call dials rank, and connects unless rank's own call has got here first.
func (p *Port) call(ctx context.Context, rank int, a *attempt) {
	ch, err := p.job.callSession(ctx, rank, p.id)
	p.job.mu.Lock()
	ours := a.claim()
	p.job.mu.Unlock()
	switch {
	case ours && err == nil:
		p.connect(rank, a, ch, pair.Redial(func(ctx context.Context, ticket string) (*channel.Channel, error) {
			return p.job.callSocket(ctx, rank, ch, ticket)
		}))
	case ours:
		p.settle(rank, a, link.Connection{}, err)
	case err == nil:
		ch.Close()
	}
}

// take deals with a call from rank. job.mu is held, and the port is open.
func (p *Port) take(rank int, ch *channel.Channel) {
	a := p.peers[rank]
	switch {
	case a == nil:
		a = &attempt{settled: make(chan struct{})}
		p.peers[rank] = a
	case rank > p.job.Rank() || !a.claim():
		p.tasks.Go(func() { p.hold(a, ch) })
		return
	}
	p.tasks.Go(func() {
		_ = ch.Send(channel.Message{Kind: channel.Answer}) // a failure shows in the next step
		p.connect(rank, a, ch, p.job.tickets.Await)
	})
}

// hold keeps a call that is not needed until the attempt is settled. If that
// went well, the caller has withdrawn it.
func (p *Port) hold(a *attempt, ch *channel.Channel) {
	<-a.settled
	switch {
	case p.ctx.Err() != nil:
		ch.Refuse(context.Cause(p.ctx))
	case a.err != nil:
		ch.Refuse(fmt.Errorf("rank %d could not connect: %s", p.job.Rank(), a.err.Error()))
	default:
		ch.Refuse(errors.New("the two sessions are connected already"))
	}
}

func (p *Port) connect(rank int, a *attempt, ch *channel.Channel, socket pair.SocketFunc) {
	end := pair.End{Channel: ch, Links: p.links, Host: p.host, Leader: p.job.Rank() < rank, Socket: socket}
	c, err := end.Negotiate(p.ctx)
	if err == nil {
		reportLink(p.job.options.Logger.With("rank", p.job.Rank(), "peer", rank), &p.job.warnTCP, p.links, c)
	}
	p.settle(rank, a, c, err)
}

// settle delivers the outcome, unless it is just the port's own closing.
func (p *Port) settle(rank int, a *attempt, c link.Connection, err error) {
	a.err = err
	close(a.settled)
	if err == nil || p.ctx.Err() == nil {
		p.deliver(rank, c, err)
	}
}

// reportLink logs a connection, and warns once if it had to fall back to tcp.
func reportLink(log *slog.Logger, warned *sync.Once, links []link.Link, c link.Connection) {
	log.Debug("connected", "link", c.Link, "reason", c.Reason)
	if c.Link == "tcp" && links[0].Name() != "tcp" {
		warned.Do(func() {
			log.Warn("falling back to tcp, which is slower; set IBEX_LINK=shm,rc to forbid that, or IBEX_LINK=tcp to choose it",
				"reason", c.Reason)
		})
	}
}

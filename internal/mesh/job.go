// Package mesh forms a process's job and connects its sessions to their peers,
// on first use, over the best link that both ends have.
//
// Its parts work without a job too: package channel authenticates a net.Conn,
// and package pair negotiates a link over the result.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/ibex-rdma/ibex/internal/boot"
	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/internal/mesh/pair"
	"github.com/ibex-rdma/ibex/link"
)

// Job is a process's membership of a set of ranks. It owns the listeners, the
// secret and the address table, and outlives its sessions.
type Job struct {
	options  config.Options // of the first Join
	place    boot.Place
	launcher boot.Launcher // nil in a job of one
	self     card
	networks []netip.Prefix // ours; none in a job on loopback

	ctx   context.Context // ends at Leave
	leave context.CancelCauseFunc
	tasks sync.WaitGroup

	formed chan struct{} // closed once the next three are set
	err    error
	cards  []card
	config channel.Config

	tickets pair.Tickets
	warnTCP sync.Once

	// mu guards the sessions and their ports. It is taken with an engine's lock
	// held, so nothing waits or calls out under it.
	mu       sync.Mutex
	sessions sessions
}

type jobID struct {
	root       string
	rank, size int
}

func idOf(o config.Options) jobID { return jobID{o.Root, o.Rank, o.Size} }

var (
	jobsMu sync.Mutex
	jobs   = map[jobID]*Job{}
)

var errLeft = errors.New("this process has left the job")

// Join returns the job that o describes, and on the first call starts to form it
// in the background. It never waits for another process. The first call's logger
// and time limits stay in force.
func Join(o config.Options) (*Job, error) {
	o, err := config.Resolve(o)
	if err != nil {
		return nil, err
	}
	jobsMu.Lock()
	defer jobsMu.Unlock()
	if j := jobs[idOf(o)]; j != nil {
		if j.Size() > 1 && j.options.JobKey != o.JobKey {
			return nil, fmt.Errorf("this process has joined its job with another %s: give every session the same", config.EnvJobKey)
		}
		return j, nil
	}

	j := &Job{options: o, place: boot.Place{Size: 1}, formed: make(chan struct{}), sessions: newSessions()}
	j.ctx, j.leave = context.WithCancelCause(context.Background())
	if err := j.start(); err != nil {
		j.leave(err)
		return nil, err
	}
	jobs[idOf(o)] = j
	return j, nil
}

func (j *Job) start() (err error) {
	if j.launcher, err = boot.Detect(j.options); err != nil {
		return err
	}
	if j.launcher != nil {
		j.place = j.launcher.Place()
	}
	if j.Size() == 1 {
		j.cards = []card{{}}
		close(j.formed)
		return j.closeLauncher()
	}
	listeners, err := j.listen()
	if err != nil {
		return errors.Join(err, j.closeLauncher())
	}
	j.tasks.Go(func() { j.run(listeners) })
	return nil
}

func (j *Job) closeLauncher() error {
	if j.launcher == nil {
		return nil
	}
	return j.launcher.Close()
}

// run forms the job and then answers calls. Peers that form sooner wait in the
// listeners' backlogs.
func (j *Job) run(listeners []net.Listener) {
	if j.err = j.form(); j.err != nil {
		for _, l := range listeners {
			l.Close()
		}
		_ = j.closeLauncher() // first, so that the others hear before this process exits
		close(j.formed)
		return
	}
	close(j.formed)
	for _, l := range listeners {
		j.tasks.Go(func() { j.config.Serve(j.ctx, l, j.options.Logger, j.answer) })
	}
	<-j.ctx.Done()
	_ = j.closeLauncher()
}

func (j *Job) form() error {
	timedOut := fmt.Errorf("the job did not form within %v (IBEX_START_TIMEOUT)", j.options.StartTimeout)
	ctx, cancel := context.WithTimeoutCause(j.ctx, j.options.StartTimeout, timedOut)
	defer cancel()
	roster, err := j.launcher.Exchange(ctx, j.self.marshalVia)
	switch {
	case errors.Is(err, timedOut):
		return fmt.Errorf("%w: %s", err, j.launcher.Awaited())
	case err != nil:
		return fmt.Errorf("the job did not form: %w", err)
	}
	j.config = channel.Config{Key: roster.Key, Service: "peer", Liveness: j.options.Liveness}
	j.cards = make([]card, j.Size())
	for rank := range j.cards {
		if j.cards[rank], err = parseCard(roster.Cards[rank]); err != nil {
			return fmt.Errorf("the job did not form: rank %d: %w", rank, err)
		}
	}
	return nil
}

// Rank is this process's rank.
func (j *Job) Rank() int { return j.place.Rank }

// Size is the number of ranks.
func (j *Job) Size() int { return j.place.Size }

// Formed waits for the address table. Once it has returned nil, this process may
// exit without keeping the table from another.
func (j *Job) Formed(ctx context.Context) error {
	select {
	case <-j.formed:
	case <-ctx.Done():
	}
	select {
	case <-j.formed:
		return j.err
	default:
		return fmt.Errorf("the job has not formed: %s: %w", j.launcher.Awaited(), ctx.Err())
	}
}

// Hosts returns, for each rank, the lowest rank on its host. Formed must have
// returned nil. Ranks share a host if they can pass each other descriptors.
func (j *Job) Hosts() []int {
	lowest, hosts := map[hostID]int{}, make([]int, len(j.cards))
	for rank, c := range j.cards {
		if _, seen := lowest[c.Host]; !seen {
			lowest[c.Host] = rank
		}
		hosts[rank] = lowest[c.Host]
	}
	return hosts
}

// Leave closes the job's ports and sockets, as exiting would, and lets a later
// Join start afresh. Connections that were delivered stay with their owners.
func (j *Job) Leave() error {
	jobsMu.Lock()
	if jobs[idOf(j.options)] == j {
		delete(jobs, idOf(j.options))
	}
	jobsMu.Unlock()

	j.mu.Lock()
	ports := slices.Collect(maps.Values(j.sessions.open))
	j.mu.Unlock()
	for _, p := range ports {
		p.Close(link.ErrPeerClosed)
	}
	j.leave(errLeft)
	j.tasks.Wait()
	return nil
}

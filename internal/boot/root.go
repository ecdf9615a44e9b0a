package boot

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/mesh/channel"
)

// reportEvery is how often waiting members hear who is absent, if that has changed.
const reportEvery = 250 * time.Millisecond

// root is rank 0. It keeps listening after the job has formed, to tell a late
// duplicate what it is.
type root struct {
	meeting
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	serving sync.WaitGroup
	news    chan struct{} // holds a token when the seats have changed

	mu      sync.Mutex
	seats   []seat // by rank; seat 0 is unused
	vacant  int    // seats that nobody has taken
	waiting int    // seats whose member is still connected
	via     netip.Addr
	table   []byte        // set once, when no seat is vacant
	report  string        // the last news of who is absent
	updated chan struct{} // closed and replaced when table or report changes
}

// A seat keeps its card when its member hangs up. So a rank that dies early does
// not hold up the rest, and until the table is made a replacement may take over.
type seat struct {
	registration
	ch *channel.Channel // nil once the member has hung up
}

func newRoot(m meeting, listenOn string, log *slog.Logger) (Launcher, error) {
	l, err := channel.ListenTCP(listenOn)
	if err != nil {
		return nil, fmt.Errorf("rank 0 cannot listen: %w: check that only one process has %s=0, and that %s names a free port",
			err, config.EnvRank, config.EnvRoot)
	}
	r := &root{
		meeting: m, seats: make([]seat, m.place.Size), vacant: m.place.Size - 1,
		news: make(chan struct{}, 1), updated: make(chan struct{}),
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.serving.Go(func() { m.config.Serve(r.ctx, l, log, r.serve) })
	return r, nil
}

func (r *root) Exchange(ctx context.Context, card CardFunc) (Roster, error) {
	tick := time.NewTicker(reportEvery)
	defer tick.Stop()
	var cards [][]byte
	for {
		r.mu.Lock()
		if r.vacant == 0 && cards == nil {
			cards = r.publish(card(r.via))
		}
		done := cards != nil && r.waiting == 0
		r.mu.Unlock()
		if done {
			return Roster{Cards: cards, Key: r.config.Key}, nil
		}
		select {
		case <-r.news:
		case <-tick.C:
			r.announce(r.Awaited())
		case <-ctx.Done():
			return Roster{}, context.Cause(ctx)
		}
	}
}

// publish makes the table. r.mu is held.
func (r *root) publish(own []byte) [][]byte {
	cards := [][]byte{own}
	for _, s := range r.seats[1:] {
		cards = append(cards, s.Card)
	}
	r.table, _ = json.Marshal(cards)
	r.wakeMembers()
	return cards
}

func (r *root) announce(report string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if report != r.report {
		r.report = report
		r.wakeMembers()
	}
}

func (r *root) wakeMembers() {
	close(r.updated)
	r.updated = make(chan struct{})
}

// serve attends to one member until it has the table.
func (r *root) serve(ch *channel.Channel) {
	defer ch.Close()
	var reg registration
	if ch.Expect(r.ctx, channel.Register, &reg) != nil {
		return
	}
	if err := r.sit(reg, ch, outward(ch)); err != nil {
		ch.Refuse(err)
		return
	}
	defer r.rise(reg.Rank, ch)

	// The member's next move, be it Received or hanging up, ends the conversation.
	conversation, end := context.WithCancel(r.ctx)
	r.serving.Go(func() {
		_ = ch.Expect(conversation, channel.Received, nil)
		end()
	})
	for conversation.Err() == nil {
		r.mu.Lock()
		table, report, updated := r.table, r.report, r.updated
		r.mu.Unlock()
		if table != nil {
			defer context.AfterFunc(conversation, func() { ch.Close() })() // a stopped member blocks the send
			_ = ch.Send(channel.Message{Kind: channel.Table, Body: table})
			<-conversation.Done()
			return
		}
		if report != "" {
			_ = ch.Post(channel.Message{Kind: channel.Absent, Body: []byte(report)})
		}
		select {
		case <-updated:
		case <-conversation.Done():
		}
	}
	if r.ctx.Err() != nil {
		ch.Refuse(fmt.Errorf("it gave up forming the job: %s", r.Awaited()))
	}
}

func (r *root) sit(reg registration, ch *channel.Channel, via netip.Addr) error {
	switch size := r.place.Size; {
	case reg.Size != size:
		return fmt.Errorf("its job has %d ranks, not %d: give every rank the same %s", size, reg.Size, config.EnvSize)
	case reg.Rank < 1 || reg.Rank >= size || reg.Process == "" || len(reg.Card) > MaxCard:
		return fmt.Errorf("the registration of rank %d is malformed", reg.Rank)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.seats[reg.Rank]
	switch {
	case s.Process == "":
		r.vacant--
	case s.Process == reg.Process:
	case s.ch != nil:
		return fmt.Errorf("another process already has rank %d: give each its own %s", reg.Rank, config.EnvRank)
	case r.table != nil:
		return fmt.Errorf("the job has formed with another process as rank %d: give each its own %s, and restart a job as a whole",
			reg.Rank, config.EnvRank)
	}
	if s.ch == nil {
		r.waiting++
	}
	*s = seat{reg, ch}
	if via.IsValid() {
		r.via = via
	}
	r.notify()
	return nil
}

func (r *root) rise(rank int, ch *channel.Channel) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := &r.seats[rank]; s.ch == ch {
		s.ch = nil
		r.waiting--
		r.notify()
	}
}

func (r *root) notify() {
	select {
	case r.news <- struct{}{}:
	default:
	}
}

func (r *root) Awaited() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ranks []int
	for rank := 1; rank < len(r.seats); rank++ {
		if s := &r.seats[rank]; s.Process == "" || r.vacant == 0 && s.ch != nil {
			ranks = append(ranks, rank)
		}
	}
	switch {
	case len(ranks) == 0:
		return "every rank has arrived"
	case r.vacant == 0:
		return nameRanks(ranks) + " not taken the address table"
	}
	return nameRanks(ranks) + " not arrived"
}

// nameRanks writes ascending ranks as "rank 2 has" or "ranks 2, 5-7 have".
func nameRanks(ranks []int) string {
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d has", ranks[0])
	}
	const maxRuns = 32
	var runs []string
	for len(ranks) > 0 && len(runs) < maxRuns {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := strconv.Itoa(ranks[0])
		if n > 1 {
			run += "-" + strconv.Itoa(ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	list := strings.Join(runs, ", ")
	if len(ranks) > 0 {
		list += fmt.Sprintf(" and %d more", len(ranks))
	}
	return "ranks " + list + " have"
}

// Close returns once every waiting member has been told.
func (r *root) Close() error {
	r.cancel()
	r.serving.Wait()
	return nil
}

package boot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/mesh/channel"
)

// fromSettings forms a job described by the four IBEX_* variables, in which
// rank 0 gathers the cards itself.
func fromSettings(o config.Options) (Launcher, error) {
	switch {
	case o.Size <= 1:
		return nil, nil
	case o.Root == "":
		return nil, fmt.Errorf("a job of %d needs %s: set it to rank 0's host and a free port, such as node0:7400, or start the job with \"ibex run\"",
			o.Size, config.EnvRoot)
	case o.JobKey == "":
		return nil, fmt.Errorf("a job of %d needs %s: give every rank the same secret, such as the output of \"openssl rand -hex 16\"",
			o.Size, config.EnvJobKey)
	}
	return meet(o, fmt.Sprintf("give every rank the same %s, and every job its own %s", config.EnvJobKey, config.EnvRoot))
}

// meet returns this rank's part in a meeting at o.Root.
func meet(o config.Options, keyAdvice string) (Launcher, error) {
	host, port, err := net.SplitHostPort(o.Root)
	if err != nil {
		return nil, err
	}
	if host == "localhost" {
		host = "127.0.0.1"
	}
	m := meeting{
		place:     Place{Rank: o.Rank, Size: o.Size},
		address:   net.JoinHostPort(host, port),
		config:    channel.Config{Key: []byte(o.JobKey), Service: "root", Liveness: o.Liveness},
		keyAdvice: keyAdvice,
	}
	// Other names are not resolved for this: a host's own name often gives a
	// loopback address on that host alone.
	listenOn := ":" + port
	if ip, err := netip.ParseAddr(host); err == nil && ip.IsLoopback() {
		m.place.Loopback, listenOn = ip, m.address
	}
	if o.Rank == 0 {
		return newRoot(m, listenOn, o.Logger)
	}
	return &member{meeting: m, process: rand.Text()}, nil
}

// A meeting is what the root and the members all know.
type meeting struct {
	place     Place
	address   string
	config    channel.Config
	keyAdvice string // the cure for keys that differ
}

func (m *meeting) Place() Place { return m.place }

// A registration is a member's one request.
type registration struct {
	Rank, Size int
	Process    string // tells a member that dials again from a duplicate
	Card       []byte
}

// A member is any rank but 0.
type member struct {
	meeting
	process string
	awaited atomic.Pointer[string]
}

func (m *member) Awaited() string {
	if text := m.awaited.Load(); text != nil {
		return *text
	}
	return fmt.Sprintf("rank 0 has not answered at %s", m.address)
}

func (m *member) await(format string, args ...any) {
	m.awaited.Store(new(fmt.Sprintf(format, args...)))
}

// Exchange tries until ctx ends, as rank 0 and its name may both appear late.
func (m *member) Exchange(ctx context.Context, card CardFunc) (Roster, error) {
	for start := time.Now(); ; {
		cards, err := m.register(ctx, card)
		_, refused := errors.AsType[*channel.RefusedError](err)
		switch {
		case err == nil:
			return Roster{Cards: cards, Key: m.config.Key}, nil
		case errors.Is(err, channel.ErrWrongKey):
			return Roster{}, fmt.Errorf("rank 0 at %s: %w: %s", m.address, err, m.keyAdvice)
		case refused || channel.Mismatch(err) || errors.Is(err, channel.ErrMalformed):
			return Roster{}, fmt.Errorf("rank 0 at %s: %w", m.address, err)
		case ctx.Err() == nil:
			m.await("rank 0 has not answered at %s (%v)", m.address, err)
		}
		// The pause is a small share of the wait so far, however long that is.
		if !channel.Pause(ctx, min(time.Millisecond+time.Since(start)/8, time.Second)) {
			return Roster{}, context.Cause(ctx)
		}
	}
}

func (m *member) register(ctx context.Context, card CardFunc) ([][]byte, error) {
	ch, err := m.config.Dial(ctx, "tcp", m.address)
	if err != nil {
		return nil, err
	}
	defer ch.Close()
	r := registration{Rank: m.place.Rank, Size: m.place.Size, Process: m.process, Card: card(outward(ch))}
	if err := ch.SendValue(channel.Register, r); err != nil {
		return nil, err
	}
	m.await("rank 0 is waiting for other ranks")
	for {
		reply, err := ch.Recv(ctx, channel.MaxBody+2*MaxCard*m.place.Size)
		if err != nil {
			return nil, err
		}
		if reply.Kind == channel.Absent {
			m.await("%s", reply.Body)
			continue
		}
		cards, err := parseTable(reply, m.place.Size)
		if err != nil {
			return nil, err
		}
		_ = ch.Send(channel.Message{Kind: channel.Received}) // hanging up tells rank 0 as much
		return cards, nil
	}
}

func parseTable(m channel.Message, size int) ([][]byte, error) {
	var cards [][]byte
	if err := m.Decode(channel.Table, &cards); err != nil {
		return nil, err
	}
	if len(cards) != size {
		return nil, fmt.Errorf("%w: %d cards for a job of %d", channel.ErrMalformed, len(cards), size)
	}
	return cards, nil
}

// outward returns the channel's local address if it leads to another host.
func outward(ch *channel.Channel) netip.Addr {
	if local, remote := ch.Addrs(); local != remote && local.IsGlobalUnicast() {
		return local
	}
	return netip.Addr{}
}

func (m *member) Close() error { return nil }

//go:build !race

package hosts

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/verbs"
)

// addresses are those that softroce gives the hosts.
var addresses = [2]string{"192.0.2.1", "192.0.2.2"}

// host is one VM's view of the test. Both make the same jobs in the same order.
type host struct {
	number int
	jobs   int
}

// rank is a member of a job, with its warnings in log.
type rank struct {
	*session.Comm
	ctx     context.Context
	session *session.Session
	log     *logBuffer
}

// join starts the next job, with a rank for each list of links, half of them on
// each host. It returns this host's ranks once the other host has come as far.
func (h *host) join(t *testing.T, links ...string) []rank {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	h.jobs++
	t.Setenv("IBEX_ROOT", fmt.Sprintf("%s:%d", addresses[0], 7500+h.jobs))
	t.Setenv("IBEX_SIZE", fmt.Sprint(len(links)))
	ranks := make([]rank, len(links)/2)
	for i := range ranks {
		number := h.number*len(ranks) + i
		t.Setenv("IBEX_RANK", fmt.Sprint(number))
		t.Setenv("IBEX_LINK", links[number])
		log := new(logBuffer)
		s, err := session.Init(ctx, session.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
		require.NoError(t, err)
		t.Cleanup(s.Free)
		ranks[i] = rank{ctx: ctx, session: s, log: log}
	}
	for i, r := range ranks {
		world, err := r.session.World(ctx)
		require.NoError(t, err)
		ranks[i].Comm = world
	}
	return ranks
}

// together runs f on each rank at once, and then finalizes it.
func together(t *testing.T, ranks []rank, f func(*testing.T, rank)) {
	var wg sync.WaitGroup
	for _, r := range ranks {
		wg.Go(func() {
			t.Run(fmt.Sprint("rank ", r.Rank()), func(t *testing.T) {
				f(t, r)
				require.NoError(t, r.session.Finalize(r.ctx))
			})
		})
	}
	wg.Wait()
}

func (r rank) route(t *testing.T, peer int) session.Route {
	route, err := r.Route(r.ctx, peer)
	require.NoError(t, err)
	return route
}

// exchange passes a message of each size each way, all at once, and checks every
// byte. They share a tag, so it checks their order too.
func (r rank) exchange(t *testing.T, peer int, sizes ...int) {
	requests, in := make([]session.Request, 2*len(sizes)), make([][]byte, len(sizes))
	for i, size := range sizes {
		var err error
		in[i] = make([]byte, size+1) // the last byte must stay as it is
		requests[i], err = r.Irecv(in[i], peer, 0)
		require.NoError(t, err)
	}
	out := make([][]byte, len(sizes))
	for i, size := range sizes {
		out[i] = message(r.Rank(), peer, i, size)
	}
	for i := range sizes {
		var err error
		requests[len(sizes)+i], err = r.Isend(out[i], peer, 0)
		require.NoError(t, err)
	}
	statuses := make([]session.Status, len(requests))
	require.NoError(t, session.WaitAll(r.ctx, requests, statuses))
	for i, size := range sizes {
		require.Equal(t, session.Status{Source: peer, Bytes: size}, statuses[i])
		require.True(t, bytes.Equal(append(message(peer, r.Rank(), i, size), 0), in[i]), "message %d, of %d bytes, from rank %d", i, size, peer)
	}
}

func message(from, to, index, size int) []byte {
	buf := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(from), byte(to), byte(index), byte(index >> 8)}).Read(buf) // never fails
	return buf
}

type logBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, line...)
	return len(line), nil
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text)
}

// retries counts the times that this host's device had to send packets again.
func retries(t *testing.T) uint64 {
	counters, err := verbs.ReadCounters(os.Getenv("SOFTROCE_DEVICE"), 1)
	require.NoError(t, err)
	return counters["completer_retry_err"] + counters["rcvd_seq_err"]
}

// dropRoCE has this host silently drop the RoCE packets that reach it, until the
// test ends. The guest has no packet filter, but a routing rule can match a port.
func dropRoCE(t *testing.T) {
	const rocePort = 4791
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		rule := func(priority, table int) *netlink.Rule {
			r := netlink.NewRule()
			r.Family, r.Priority, r.Table = family, priority, table
			return r
		}
		drop, first, later := rule(1, unix.RT_TABLE_UNSPEC), rule(0, unix.RT_TABLE_LOCAL), rule(2, unix.RT_TABLE_LOCAL)
		drop.Type, drop.IifName = unix.FR_ACT_BLACKHOLE, "eth0"
		drop.IPProto, drop.Dport = unix.IPPROTO_UDP, netlink.NewRulePortRange(rocePort, rocePort)
		// Local delivery is the first rule of all, and has to move behind ours.
		require.NoError(t, netlink.RuleAdd(later))
		require.NoError(t, netlink.RuleDel(first))
		require.NoError(t, netlink.RuleAdd(drop))
		t.Cleanup(func() { require.NoError(t, netlink.RuleDel(drop)) })
	}
}

//go:build !race

package hosts

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
)

// A message for each way of sending one, on every link.
var fewSizes = []int{1, 3000, 100_001}

// A boot takes longer than most of the cases, so they share one. The wire has
// unequal MTUs and loses frames throughout.
func TestTwoHosts(t *testing.T) {
	vmtest.Run(t, softroce.Options{Hosts: 2, MTU: []int{9000, 1500}, Loss: []float64{0.01}}, func(number int) {
		h := &host{number: number}
		// After a failure the hosts are out of step.
		_ = t.Run("messages", h.testMessages) &&
			t.Run("mixed links", h.testMixedLinks) &&
			t.Run("RoCE blocked", h.testBlockedRoCE) &&
			t.Run("cut wire", h.testCutWire)
	})
}

func (h *host) testMessages(t *testing.T) {
	before := retries(t)
	together(t, h.join(t, "rc", "rc"), func(t *testing.T, r rank) {
		peer := 1 - r.Rank()
		route := r.route(t, peer)
		assert.Equal(t, "rc", route.Link)
		assert.Equal(t, "rxe0:1, RoCE v2, MTU 1024", route.Path, "the largest that fits the smaller end's 1500")

		const burst = 600
		r.exchange(t, peer, slices.Repeat([]int{0, 8, 61}, burst/3)...)
		traffic := r.session.Stats()[0].Traffic
		t.Logf("%d messages went in %d frames", traffic.MessagesSent, traffic.FramesSent)
		assert.EqualValues(t, burst, traffic.MessagesSent)
		assert.Less(t, traffic.FramesSent, uint64(burst/2), "small messages share frames")

		r.exchange(t, peer, 1023, 1024, 1025, 4096, 4097, 8192) // eager, around both ends' packet sizes
		r.exchange(t, peer, 8257, 64<<10, 5, 2<<20+3)           // by rendezvous, around a small one
		assert.Empty(t, r.log.String())
	})
	// Each host has sent over 2,000 packets, so the odds that none was lost are 2 in a billion.
	after := retries(t)
	t.Logf("the retry counters of host %d rose by %d", h.number, after-before)
	assert.Greater(t, after, before)
}

func (h *host) testMixedLinks(t *testing.T) {
	want := [4][4]string{
		{"self", "shm", "rc", "tcp"},
		{"shm", "self", "rc", "tcp"},
		{"rc", "rc", "self", "shm"},
		{"tcp", "tcp", "shm", "self"},
	}
	const all = "shm,rc,tcp"
	together(t, h.join(t, all, all, all, "shm,tcp"), func(t *testing.T, r rank) {
		for round := range r.Size() {
			peer := r.Rank() ^ round
			r.exchange(t, peer, fewSizes...)
			assert.Equal(t, want[r.Rank()][peer], r.route(t, peer).Link, "to rank %d", peer)
		}
		require.NoError(t, r.Barrier(r.ctx))
	})
}

func (h *host) testBlockedRoCE(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can filter its guest's packets")
	}
	if h.number == 1 {
		dropRoCE(t)
	}
	diagnosed := func(t *testing.T, text string) {
		assert.Contains(t, text, "TCP reaches the peer but RoCE does not")
		for _, address := range addresses {
			assert.Contains(t, text, "GID ::ffff:"+address)
		}
	}

	t.Run("fails without tcp", func(t *testing.T) {
		r := h.join(t, "rc", "rc")[0]
		_, err := r.Route(r.ctx, 1-r.Rank())
		requireLost(t, r, err)
		diagnosed(t, err.Error())
	})
	t.Run("falls back and warns once", func(t *testing.T) {
		together(t, h.join(t, slices.Repeat([]string{"shm,rc,tcp"}, 4)...), func(t *testing.T, r rank) {
			peers := []int{r.Rank() ^ 2, r.Rank() ^ 3}
			for _, peer := range peers { // both connections wait out their retries at once
				_, err := r.Irecv(nil, peer, 1)
				require.NoError(t, err)
			}
			for _, peer := range peers {
				r.exchange(t, peer, fewSizes...)
				route := r.route(t, peer)
				assert.Equal(t, "tcp", route.Link)
				diagnosed(t, route.Reason)
			}
			assert.Equal(t, 1, strings.Count(r.log.String(), "falling back to tcp"))
			diagnosed(t, r.log.String())
		})
	})
}

// Rank 0 never sends, so no queue pair can tell it of the cut.
func (h *host) testCutWire(t *testing.T) {
	const liveness = 9 * time.Second
	t.Setenv("IBEX_LIVENESS", liveness.String())
	r := h.join(t, "rc", "rc")[0]
	ctx := r.ctx
	if r.Rank() == 1 {
		require.NoError(t, r.Send(ctx, nil, 0, 0))
	} else {
		_, err := r.Recv(ctx, nil, 1, 0)
		require.NoError(t, err)
		// If the wire lost the acknowledgement, rank 1's queue pair would report the cut.
		time.Sleep(1500 * time.Millisecond) // five of its time-outs
		vmtest.Cut(1)
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, liveness)
		defer cancel()
	}
	_, err := r.Recv(ctx, nil, 1-r.Rank(), 0)
	requireLost(t, r, err)
	assert.ErrorContains(t, err, "cannot be reached")
}

// requireLost requires that err blames the other rank of two.
func requireLost(t *testing.T, r rank, err error) {
	var lost *session.PeerError
	require.ErrorAs(t, err, &lost)
	require.Equal(t, 1-r.Rank(), lost.Rank)
}

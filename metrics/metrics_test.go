package metrics_test

import (
	"context"
	"crypto/rand"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/metrics"
	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

// job is a job whose ranks are all in this process.
type job struct {
	ctx      context.Context
	sessions []*session.Session
	worlds   []*session.Comm
}

// newJob opens a rank for each list of links.
func newJob(t *testing.T, links ...string) job {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	j, key := job{ctx: ctx}, rand.Text()
	for rank, link := range links {
		s, err := session.Init(ctx, session.Options{
			Link: link, Rank: rank, Size: len(links), Root: l.Addr().String(), JobKey: key, ThreadLevel: session.ThreadSingle,
		})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, s.Finalize(ctx)) })
		j.sessions = append(j.sessions, s)
	}
	for _, s := range j.sessions {
		world, err := s.World(ctx)
		require.NoError(t, err)
		j.worlds = append(j.worlds, world)
	}
	return j
}

func (j job) pass(t *testing.T, from, to, size int) {
	recv, err := j.worlds[to].Irecv(make([]byte, size), from, 0)
	require.NoError(t, err)
	require.NoError(t, j.worlds[from].Send(j.ctx, make([]byte, size), to, 0))
	_, err = recv.Wait(j.ctx)
	require.NoError(t, err)
}

// scrape returns each series as its name followed by its labels' values.
func scrape(t *testing.T, c prometheus.Collector) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	assert.NoError(t, err)
	series := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			key := []string{family.GetName()}
			for _, label := range m.GetLabel() {
				key = append(key, label.GetValue())
			}
			series[strings.Join(key, " ")] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
		}
	}
	return series
}

func requireLintFree(t *testing.T, c prometheus.Collector) {
	problems, err := testutil.CollectAndLint(c)
	require.NoError(t, err)
	require.Empty(t, problems)
}

func TestTrafficIsSummedByLinkAndNeverFalls(t *testing.T) {
	j := newJob(t, "tcp,shm", "shm", "shm", "tcp")
	c := metrics.NewSessionCollector(j.sessions[0])
	idle := scrape(t, c)

	j.pass(t, 0, 1, 100)
	j.pass(t, 0, 2, 200_000)
	j.pass(t, 3, 0, 7)
	busy := scrape(t, c)
	assert.Len(t, busy, len(idle), "peers add no series")
	for series, want := range map[string]float64{
		"ibex_connections_total shm": 2, "ibex_connections_total tcp": 1, "ibex_connections_total rc": 0,
		"ibex_sent_messages_total shm": 2, "ibex_sent_bytes_total shm": 200_100, "ibex_received_bytes_total shm": 0,
		"ibex_received_messages_total tcp": 1, "ibex_received_bytes_total tcp": 7, "ibex_sent_bytes_total tcp": 0,
	} {
		assert.Contains(t, busy, series)
		assert.Equal(t, want, busy[series], series)
	}
	assert.Positive(t, busy["ibex_sent_frames_total shm"])
	assert.Positive(t, busy["ibex_received_frames_total tcp"])
	requireLintFree(t, c)

	for _, rank := range []int{1, 0} { // a peer leaves, and then the session itself
		require.NoError(t, j.sessions[rank].Finalize(j.ctx))
		later := scrape(t, c)
		for series, before := range busy {
			assert.GreaterOrEqual(t, later[series], before, series)
		}
	}
}

func TestScrapingDoesNotBreakAThreadLevel(t *testing.T) {
	j := newJob(t, "shm", "shm")
	c := metrics.NewSessionCollector(j.sessions[0])
	done := make(chan struct{})
	go func() {
		defer close(done)
		for range 20 {
			scrape(t, c)
		}
	}()
	for {
		select {
		case <-done:
			return
		default:
			j.pass(t, 0, 1, 8)
		}
	}
}

func TestDeviceCountersFollowTraffic(t *testing.T) {
	device := rxetest.Device(t)
	t.Setenv("IBEX_DEVICE", device)
	c, sent := metrics.NewDeviceCollector(), "ibex_port_statistic_total "+device+" sent_pkts 1"
	before := scrape(t, c)
	require.Contains(t, before, sent)
	assert.Equal(t, 1.0, before["ibex_port_readable "+device+" 1"])
	requireLintFree(t, c)

	const size, packets = 256 << 10, 256 << 10 / 4096
	newJob(t, "rc", "rc").pass(t, 0, 1, size)
	assert.Eventually(t, func() bool { return scrape(t, c)[sent] >= before[sent]+packets }, time.Minute, 20*time.Millisecond)
}

func TestNoDeviceNoSeries(t *testing.T) {
	if _, err := verbs.Devices(); err == nil {
		t.Skip("this test needs a host without an RDMA device")
	}
	assert.Empty(t, scrape(t, metrics.NewDeviceCollector()))
}

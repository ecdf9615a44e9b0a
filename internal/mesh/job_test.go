package mesh

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/link"
)

// awaitReport waits until a Formed that is cut short gives an error containing text.
func awaitReport(t *testing.T, j *Job, text string) {
	t.Helper()
	expired, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		err := j.Formed(expired)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, text)
	}, patience, time.Millisecond)
}

func sockets(t *testing.T) (names []string) {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, e := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + e.Name()); strings.HasPrefix(target, "socket:") {
			names = append(names, target)
		}
	}
	return names
}

func TestJobOfOne(t *testing.T) {
	before := sockets(t)
	j, err := Join(config.Options{})
	require.NoError(t, err)
	require.NoError(t, j.Formed(t.Context()))
	assert.Equal(t, []int{0, 1}, []int{j.Rank(), j.Size()})
	assert.Equal(t, []int{0}, j.Hosts())
	assert.Subset(t, before, sockets(t))

	again, err := Join(config.Options{Name: "another session"})
	require.NoError(t, err)
	assert.Same(t, j, again)

	require.NoError(t, j.Leave())
	fresh, err := Join(config.Options{})
	require.NoError(t, err)
	assert.NotSame(t, j, fresh)
	require.NoError(t, fresh.Leave())
}

func TestJoinNamesWhatIsWrong(t *testing.T) {
	taken := newCluster(t, 2)
	first, err := Join(taken.options)
	require.NoError(t, err)
	defer func() { require.NoError(t, first.Leave()) }()
	for want, o := range map[string]config.Options{
		"needs IBEX_ROOT":                   {Size: 2, JobKey: "k"},
		"needs IBEX_JOB_KEY":                {Size: 2, Root: taken.options.Root, Rank: 1},
		"IBEX_RANK and IBEX_SIZE are not":   {Root: taken.options.Root},
		"ranks run from 0 to 1":             {Size: 2, Rank: 2},
		"with another IBEX_JOB_KEY":         {Size: 2, Root: taken.options.Root, JobKey: "k"},
		"only one process has IBEX_RANK=0,": {Size: 3, Root: taken.options.Root, JobKey: "k"},
	} {
		_, err := Join(o)
		assert.ErrorContains(t, err, want)
	}
}

func TestHosts(t *testing.T) {
	c := newCluster(t, 4)
	var ranks []*Job
	for rank, apart := range []bool{true, false, true, false} {
		c.apart = apart
		ranks = append(ranks, c.join(rank))
	}
	for _, j := range ranks {
		require.NoError(t, j.Formed(t.Context()))
		assert.Equal(t, []int{0, 1, 2, 1}, j.Hosts())
	}
}

func TestLoopbackJobListensOnlyThere(t *testing.T) {
	c := newCluster(t, 2)
	j := c.form()[1]
	_, rootPort, _ := net.SplitHostPort(c.options.Root)
	// Another loopback address is free only if nobody listens on all of them.
	for _, port := range []string{rootPort, fmt.Sprint(j.self.Port)} {
		l, err := net.Listen("tcp", net.JoinHostPort("127.0.0.2", port))
		require.NoError(t, err)
		l.Close()
	}
}

func TestRootMayComeLastAndExitAtOnce(t *testing.T) {
	c := newCluster(t, 3)
	members := []*Job{c.join(2), c.join(1)}
	awaitReport(t, members[0], "connection refused")
	root := c.join(0)
	require.NoError(t, root.Formed(t.Context()))
	require.NoError(t, root.Leave())
	for _, j := range members {
		require.NoError(t, j.Formed(t.Context()))
	}
}

func TestTimeOutListsTheAbsent(t *testing.T) {
	c := newCluster(t, 7)
	root, member := c.join(0), c.join(3)
	c.join(5)
	const absent = "ranks 1-2, 4, 6 have not arrived"
	awaitReport(t, root, absent)
	awaitReport(t, member, absent)

	require.NoError(t, root.Leave())
	require.ErrorContains(t, member.Formed(t.Context()), "gave up forming the job: "+absent)

	lonely := newCluster(t, 2).join(0, func(o *config.Options) { o.StartTimeout = time.Millisecond })
	const want = "the job did not form within 1ms (IBEX_START_TIMEOUT): rank 1 has not arrived"
	require.EqualError(t, lonely.Formed(t.Context()), want)
	e := open(t, lonely, "")
	e.Connect(1)
	require.EqualError(t, e.next().err, want)
}

func TestMisfitsAreToldAndTakeNoPlace(t *testing.T) {
	c := newCluster(t, 3)
	root, first := c.join(0), c.join(1)
	awaitReport(t, root, "rank 2 has not arrived")

	wrongKey := c.join(2, func(o *config.Options) { o.JobKey = "another" }).Formed(t.Context())
	require.ErrorIs(t, wrongKey, channel.ErrWrongKey)
	require.ErrorContains(t, wrongKey, "same IBEX_JOB_KEY")
	require.ErrorContains(t, c.join(2, func(o *config.Options) { o.Size = 4 }).Formed(t.Context()), "3 ranks, not 4")
	require.ErrorContains(t, c.join(1).Formed(t.Context()), "already has rank 1")

	for _, j := range []*Job{c.join(2), first, root} {
		require.NoError(t, j.Formed(t.Context()))
	}
	require.ErrorContains(t, c.join(1).Formed(t.Context()), "has formed with another process as rank 1")
}

func TestStrangersDelayNothing(t *testing.T) {
	c := newCluster(t, 2)
	c.apart = true
	root := c.join(0)
	for _, address := range []string{c.options.Root, fmt.Sprint("127.0.0.1:", root.self.Port)} {
		for _, says := range []string{"", "ib", "GET /healthz HTTP/1.1\r\n\r\n"} {
			for _, hangsUp := range []bool{false, true} {
				conn, err := net.Dial("tcp", address)
				require.NoError(t, err)
				defer conn.Close()
				_, err = conn.Write([]byte(says))
				require.NoError(t, err)
				if hangsUp {
					conn.Close()
				}
			}
		}
	}
	a, b := open(t, root, ""), open(t, c.join(1), "")
	b.Connect(0)
	requirePaired(t, a.next(), b.next())
	assert.Empty(t, c.log.String(), "health checks are not worth a warning")
}

func TestRankThatDiesEarlyHoldsUpNobody(t *testing.T) {
	c := newCluster(t, 3)
	root, doomed := c.join(0), c.join(1)
	awaitReport(t, root, "rank 2 has not arrived")
	require.NoError(t, doomed.Leave())
	c.join(2)
	require.NoError(t, root.Formed(t.Context()))
	e := open(t, root, "")
	e.Connect(1)
	require.ErrorIs(t, e.next().err, link.ErrPeerClosed)
}

func TestRoutes(t *testing.T) {
	ip, network := netip.MustParseAddr, netip.MustParsePrefix
	ours := []netip.Prefix{network("172.17.0.1/16"), network("10.0.0.5/24")}
	theirs := []netip.Addr{ip("172.17.0.1"), ip("192.168.1.6"), ip("10.0.0.6")}
	assert.Equal(t, []netip.Addr{ip("10.0.0.6"), ip("192.168.1.6")}, routes(theirs, ours))
}

func TestCardPrefersTheProvenAddress(t *testing.T) {
	all := []netip.Addr{netip.MustParseAddr("172.17.0.1"), netip.MustParseAddr("fd00::5")}
	c := card{identity{Process: incarnation{1}, Host: hostID{2}, Port: 3}, all}
	for via, want := range map[netip.Addr][]netip.Addr{{}: all, all[1]: all[1:]} {
		got, err := parseCard(c.marshalVia(via))
		require.NoError(t, err)
		assert.Equal(t, card{c.identity, want}, got)
	}
}

func FuzzParseCard(f *testing.F) {
	f.Add([]byte{})
	f.Add(new(card).marshalVia(netip.IPv6Loopback()))
	f.Fuzz(func(t *testing.T, b []byte) {
		if c, err := parseCard(b); err == nil {
			require.Equal(t, b, c.marshalVia(netip.Addr{}))
		}
	})
}

func BenchmarkForm(b *testing.B) {
	for _, size := range []int{4, 64, 1024} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				for _, j := range newCluster(b, size).form() {
					require.NoError(b, j.Leave())
				}
			}
		})
	}
}

//go:build !race

package perftest

import (
	"context"
	"errors"
	"io"
	"net"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

func local(t *testing.T, o Options) *collected {
	host, c := rxeHost(t), &collected{}
	require.NoError(t, Local(testContext(t), host, host, o, c))
	return c
}

func TestEachTestMovesEveryByte(t *testing.T) {
	for _, test := range Tests() {
		t.Run(test.String(), func(t *testing.T) {
			o := brief(test)
			o.WarmUp = true
			if !test.Latency { // none divides another
				o.QPs, o.TxDepth, o.PostList, o.CQMod, o.Bidirectional = 2, 7, 3, 5, true
			}
			row := local(t, o).rows[0]
			assert.Equal(t, o.Iterations*o.QPs, row.Client.Operations)
			assert.NotNil(t, row.Server.Errors)
			if test.Latency {
				assert.IsNonDecreasing(t, []float64{1e-3, row.Client.Latency.Min, row.Client.Latency.Median, row.Client.Latency.Max})
			} else {
				assert.GreaterOrEqual(t, row.PeakRate(), row.Rate())
			}
		})
	}
}

func TestOptionsTakeEffect(t *testing.T) {
	t.Run("datagrams of every size", func(t *testing.T) {
		o := brief(Test{Send, true})
		o.Verify, o.Datagram, o.AllSizes, o.MTU, o.Inline, o.RxDepth, o.Events = false, true, true, 256, 16, 1, true
		c := local(t, o)
		require.Len(t, c.rows, 8)
		assert.Equal(t, []int{256, 16}, []int{c.rows[7].Size, c.setup.Inline})
	})
	t.Run("inline writes, seen in memory", func(t *testing.T) {
		o := brief(Test{Write, true})
		o.Verify, o.Size, o.Inline, o.Iterations, o.WarmUp = false, 63, 64, 5, true
		c := local(t, o)
		assert.Equal(t, []int{5, 64}, []int{c.rows[0].Client.Operations, c.setup.Inline})
	})
	t.Run("a duration", func(t *testing.T) {
		o := brief(Test{Verb: Atomic})
		o.Duration, o.CompareSwap, o.TxDepth = 40*time.Millisecond, true, 8
		row := local(t, o).rows[0]
		assert.Positive(t, row.Iterations)
		assert.Zero(t, row.PeakRate())
	})
}

// ends returns two connected ends, of which the server may have other options.
func ends(t *testing.T, atClient, atServer Options) (client, server *end) {
	ctx, host := testContext(t), rxeHost(t)
	near, far := net.Pipe()
	client = &end{Options: atClient.settled(), host: host, client: true, control: newControl(ctx, near)}
	server = &end{Options: atServer.settled(), host: host, control: newControl(ctx, far)}
	for _, e := range []*end{client, server} {
		t.Cleanup(func() {
			e.control.close(nil)
			assert.NoError(t, e.close())
		})
		require.NoError(t, e.open())
	}
	together(client, server, func(e *end) {
		_, err := e.connect()
		assert.NoError(t, err)
	})
	return client, server
}

func together(client, server *end, work func(*end)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(server)
	}()
	work(client)
	<-done
}

func TestVerifyCatchesOtherBytes(t *testing.T) {
	for _, verb := range []Verb{Send, Write, Read, Atomic} {
		o, other := brief(Test{Verb: verb}), brief(Test{Verb: verb})
		other.Seed++
		client, server := ends(t, o, other)
		together(client, server, func(e *end) {
			_, err := e.exchange(o.Size, &window{operations: o.Iterations})
			e.control.close(err)
			assert.ErrorContains(t, err, "--verify: byte 0 of", verb)
		})
	}
}

func TestLoopsDoNotAllocate(t *testing.T) {
	const operations = 300
	for _, test := range []Test{{Send, true}, {Send, false}} {
		o := Defaults(test)
		o.Size, o.Events = 8, true
		client, server := ends(t, o, o)
		allocations := func(operations int) int {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			together(client, server, func(e *end) {
				_, err := e.exchange(o.Size, &window{operations: operations})
				assert.NoError(t, err)
			})
			runtime.ReadMemStats(&after)
			return int(after.Mallocs - before.Mallocs)
		}
		allocations(5) // the first round fills caches
		assert.Less(t, allocations(5+operations)-allocations(5), operations/2, test)
	}
}

func stock(ctx context.Context, t *testing.T, args ...string) *exec.Cmd {
	if _, err := exec.LookPath("ib_write_bw"); err != nil {
		rxetest.Missing(t, "ib_write_bw (apt-get install perftest)")
	}
	return exec.CommandContext(ctx, "ib_write_bw", args...)
}

func TestStockClientIsNamed(t *testing.T) {
	ctx, host := testContext(t), rxeHost(t)
	device, err := verbs.Open(host.Device)
	require.NoError(t, err)
	defer device.Close()
	gids, err := device.GIDs(1)
	require.NoError(t, err)
	gid, _ := verbs.BestGID(gids)

	for _, flags := range []string{"-F", "-R"} {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: gid.GID.Addr().AsSlice()})
		require.NoError(t, err)
		ip, port, _ := strings.Cut(listener.Addr().String(), ":")
		client := stock(ctx, t, flags, "-p", port, ip)
		outcome := make(chan error)
		go func() { outcome <- Server{Host: host, Once: true, WatchCM: true}.Serve(ctx, listener) }()
		// The server is up once it has hung up on a silent caller.
		probe, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		require.NoError(t, err)
		require.NoError(t, probe.CloseWrite())
		_, err = io.ReadAll(probe)
		require.NoError(t, errors.Join(err, probe.Close()))

		assert.Error(t, client.Run())
		assert.ErrorIs(t, <-outcome, ErrStockPeer, flags)
	}
	require.NoError(t, ctx.Err())
}

func TestStockServerIsNamed(t *testing.T) {
	ctx, host := testContext(t), rxeHost(t)
	if !rxetest.InVM() {
		t.Skip("the stock server listens on every interface")
	}
	server := stock(ctx, t, "-p", "18599")
	require.NoError(t, server.Start())
	for {
		err := Dial(ctx, "127.0.0.1:18599", host, brief(Test{Verb: Write}))
		if !strings.Contains(err.Error(), "connection refused") {
			assert.ErrorIs(t, err, ErrStockPeer)
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	assert.Error(t, server.Wait())
	require.NoError(t, ctx.Err())
}

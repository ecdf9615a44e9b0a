package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

const stockTool = "ibv_rc_pingpong"

// game is one run's settings, and a listener on a free loopback port.
type game struct {
	opts     options
	listener net.Listener
}

// eachGame plays by polling with one packet, and by events with several.
func eachGame(t *testing.T, play func(context.Context, *testing.T, game)) {
	device := rxetest.Device(t)
	for _, opts := range []options{{size: 64}, {size: 10000, events: true}} {
		t.Run(fmt.Sprintf("size=%d,events=%t", opts.size, opts.events), func(t *testing.T) {
			opts.device, opts.port, opts.gidIndex, opts.mtu, opts.iterations = device, 1, -1, 1024, 50
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			defer listener.Close()
			play(ctx, t, game{opts, listener})
		})
	}
}

// startStock starts the stock tool. The result waits for it and gives its output.
func (g game) startStock(ctx context.Context, t *testing.T, extra ...string) func() string {
	if _, err := exec.LookPath(stockTool); err != nil {
		rxetest.Missing(t, stockTool+" (apt-get install ibverbs-utils)")
	}
	probe, err := openEndpoint(g.opts) // the stock tool cannot choose a GID
	require.NoError(t, err)
	require.NoError(t, probe.device.Close())
	args := strings.Fields(fmt.Sprintf("-c -d %s -g %d -s %d -n %d -p %d",
		g.opts.device, probe.gid.Index, g.opts.size, g.opts.iterations, g.listener.Addr().(*net.TCPAddr).Port))
	if g.opts.events {
		args = append(args, "-e")
	}
	var output bytes.Buffer
	stock := exec.CommandContext(ctx, stockTool, append(args, extra...)...)
	stock.Stdout, stock.Stderr = &output, &output
	require.NoError(t, stock.Start())
	return func() string {
		err := stock.Wait()
		require.NoError(t, err, output.String())
		return output.String()
	}
}

// requireAgreement checks that both ends finished, and saw each other's address.
func (g game) requireAgreement(t *testing.T, ours, theirs string) {
	t.Logf("ours:\n%stheirs:\n%s", ours, theirs)
	for _, outputs := range [][2]string{{ours, theirs}, {theirs, ours}} {
		_, local, _ := strings.Cut(outputs[0], "local address:  ")
		local, _, found := strings.Cut(local, "\n")
		require.True(t, found)
		require.Contains(t, outputs[1], "remote address: "+local)
		require.Contains(t, outputs[0], fmt.Sprintf("%d bytes in", 2*g.opts.size*g.opts.iterations))
		require.NotContains(t, outputs[0], "invalid data")
	}
}

func TestServesTheStockClient(t *testing.T) {
	eachGame(t, func(ctx context.Context, t *testing.T, g game) {
		stock := g.startStock(ctx, t, "127.0.0.1")
		var output strings.Builder
		require.NoError(t, run(ctx, g.opts, server(g.listener), &output))
		g.requireAgreement(t, output.String(), stock())
	})
}

func TestCallsTheStockServer(t *testing.T) {
	eachGame(t, func(ctx context.Context, t *testing.T, g game) {
		require.NoError(t, g.listener.Close()) // its port is for the stock tool
		stock := g.startStock(ctx, t)
		// The stock tool gives no sign of when it listens.
		patient := role{open: func(ctx context.Context) (net.Conn, error) {
			for {
				conn, err := client(g.listener.Addr().String()).open(ctx)
				if !errors.Is(err, syscall.ECONNREFUSED) {
					return conn, err
				}
				time.Sleep(20 * time.Millisecond)
			}
		}}
		var output strings.Builder
		require.NoError(t, run(ctx, g.opts, patient, &output))
		g.requireAgreement(t, output.String(), stock())
	})
}

// The stock client does not look at replies, so ours checks the server's.
func TestServerEchoesEveryByte(t *testing.T) {
	eachGame(t, func(ctx context.Context, t *testing.T, g game) {
		served := make(chan error, 1)
		go func() { served <- run(ctx, g.opts, server(g.listener), io.Discard) }()
		require.NoError(t, run(ctx, g.opts, client(g.listener.Addr().String()), io.Discard))
		require.NoError(t, <-served)
	})
}

func TestAddressOnTheWire(t *testing.T) {
	const text = "000a:000011:00beef:00000000000000000000ffffc0000201\x00"
	want := address{lid: 10, qpn: 17, psn: 0xbeef, gid: verbs.GID{10: 0xff, 11: 0xff, 12: 192, 14: 2, 15: 1}}
	var wire bytes.Buffer
	require.NoError(t, writeAddress(&wire, want))
	require.Equal(t, text, wire.String())
	got, err := readAddress(&wire)
	require.NoError(t, err)
	require.Equal(t, want, got)

	_, err = readAddress(strings.NewReader(strings.Repeat("?", len(text))))
	require.ErrorContains(t, err, "no rc_pingpong")
}

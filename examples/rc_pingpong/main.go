// Command rc_pingpong bounces messages over an RC queue pair, using package
// verbs alone. It speaks the protocol of rdma-core's ibv_rc_pingpong, so either
// end may be the stock tool.
//
//	rc_pingpong [flags]          wait for a client
//	rc_pingpong [flags] HOST     connect to a server
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
)

type options struct {
	device     string
	port       int
	gidIndex   int // negative: the best
	mtu        int
	size       int
	iterations int
	events     bool
}

func main() {
	var opts options
	flag.StringVar(&opts.device, "d", "", "RDMA `device` (default the first)")
	flag.IntVar(&opts.port, "i", 1, "the device's `port`")
	flag.IntVar(&opts.gidIndex, "g", -1, "GID `index`; negative picks the best")
	flag.IntVar(&opts.mtu, "m", 1024, "path MTU in `bytes`, the same at both ends")
	flag.IntVar(&opts.size, "s", 4096, "message size in `bytes`, the same at both ends")
	flag.IntVar(&opts.iterations, "n", 1000, "`count` of round trips, the same at both ends")
	flag.BoolVar(&opts.events, "e", false, "sleep on completion events instead of polling")
	tcpPort := flag.Int("p", 18515, "TCP `port` for exchanging addresses")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := start(ctx, opts, flag.Args(), strconv.Itoa(*tcpPort))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "rc_pingpong:", err)
		os.Exit(1)
	}
}

func start(ctx context.Context, opts options, hosts []string, tcpPort string) error {
	switch len(hosts) {
	case 0:
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("", tcpPort))
		if err != nil {
			return err
		}
		defer listener.Close()
		return run(ctx, opts, server(listener), os.Stdout)
	case 1:
		return run(ctx, opts, client(net.JoinHostPort(hosts[0], tcpPort)), os.Stdout)
	}
	return errors.New("give at most one host, after the flags")
}

// run plays one side of the game, and prints what the stock tool prints.
func run(ctx context.Context, opts options, side role, out io.Writer) (err error) {
	end, err := openEndpoint(opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, end.device.Close()) }()
	fmt.Fprintln(out, "  local address: ", end.local)

	remote, err := side.meet(ctx, end)
	if err != nil {
		return fmt.Errorf("exchanging addresses: %w", err)
	}
	fmt.Fprintln(out, "  remote address:", remote)

	elapsed, err := end.play(ctx, side.serves)
	if err != nil {
		return err
	}
	bytes, seconds := 2*opts.size*opts.iterations, elapsed.Seconds()
	fmt.Fprintf(out, "%d bytes in %.2f seconds = %.2f Mbit/sec\n", bytes, seconds, float64(bytes)*8/seconds/1e6)
	fmt.Fprintf(out, "%d iters in %.2f seconds = %.2f usec/iter\n", opts.iterations, seconds, seconds*1e6/float64(opts.iterations))
	return nil
}

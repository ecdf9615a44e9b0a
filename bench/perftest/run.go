package perftest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/verbs"
)

// Observer is told of a test as it runs, between measurements.
type Observer interface {
	Setup(Setup)
	Row(Row) error
}

// Dial runs a test against the server at a TCP address.
func Dial(ctx context.Context, address string, host Host, opts Options, observers ...Observer) error {
	if err := opts.Check(); err != nil {
		return err
	}
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("%w: start ib_bench there first; a stock perftest server will not do, and with -R does not listen on TCP", err)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := greet(ctx, conn, true); err != nil {
		return fmt.Errorf("%s: %w", address, err)
	}
	return ask(ctx, conn, host, opts, observers)
}

// Local runs both ends of a test in this process. The observers see the client.
func Local(ctx context.Context, client, server Host, opts Options, observers ...Observer) error {
	if err := opts.Check(); err != nil {
		return err
	}
	near, far := net.Pipe()
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { _ = answer(ctx, far, server, nil) }) // a failure reaches the client
	return ask(ctx, near, client, opts, observers)
}

func ask(ctx context.Context, conn net.Conn, host Host, opts Options, observers []Observer) error {
	c := newControl(ctx, conn)
	if err := c.send(opts); err != nil {
		c.close(err)
		return err
	}
	return play(c, host, opts, true, observers)
}

func answer(ctx context.Context, conn net.Conn, host Host, observers []Observer) error {
	c := newControl(ctx, conn)
	timer := time.AfterFunc(patience, func() { c.cancel(errors.New("the client sent no options")) })
	opts, err := receive[Options](c)
	timer.Stop()
	if err == nil {
		err = opts.Check()
	}
	if err != nil {
		c.close(err)
		return err
	}
	return play(c, host, opts, false, observers)
}

// play runs one end of a test, and closes the connection.
func play(c *control, host Host, opts Options, client bool, observers []Observer) error {
	e := &end{Options: opts.settled(), host: host, client: client, control: c}
	err := onCore(host.Core, func() error { return e.run(observers) })
	c.close(err) // before the queue pairs go, so that the peer learns the cause and not an effect
	if opts.Forever && (errors.Is(err, context.Canceled) || errors.Is(err, errPeerStopped)) {
		err = nil
	}
	return errors.Join(err, e.close())
}

// onCore runs work on a thread that is pinned to a core, and ends with it.
func onCore(core int, work func() error) error {
	if core == Auto {
		return work()
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		var cores unix.CPUSet
		cores.Set(core)
		if err := unix.SchedSetaffinity(0, &cores); err != nil {
			result <- fmt.Errorf("--core %d: %w: choose one that `taskset -cp $$` lists", core, err)
			return
		}
		result <- work()
	}()
	return <-result
}

// Server runs whichever test each client asks for, one client at a time.
type Server struct {
	Host      Host
	Observers []Observer
	// Once ends the server after its first client, with that client's outcome.
	Once bool
	// Failed is told why a client's test failed, unless Once is set.
	Failed func(error)
	// WatchCM also listens on the same port of rdma_cm, where only stock perftest
	// with -R would call, in order to name it.
	WatchCM bool
}

// Serve serves until the context ends, and closes the listener.
func (s Server) Serve(parent context.Context, listener *net.TCPListener) error {
	var (
		running sync.WaitGroup
		turn    sync.Mutex // held through a client's test
		served  = errors.New("served")
	)
	ctx, stop := context.WithCancelCause(parent)
	defer listener.Close()
	defer running.Wait()
	defer stop(nil)
	context.AfterFunc(ctx, func() { listener.Close() })

	visit := func(peer string, test func() error) {
		turn.Lock()
		defer turn.Unlock()
		if ctx.Err() != nil {
			return
		}
		err := test()
		if err != nil {
			err = fmt.Errorf("%s: %w", peer, err)
		}
		switch {
		case s.Once:
			stop(pick(err == nil, served, err))
		case err != nil && ctx.Err() == nil:
			s.Failed(err)
		}
	}
	if s.WatchCM {
		watcher, err := verbs.ListenCM(listener.Addr().(*net.TCPAddr).AddrPort())
		if err != nil {
			return err
		}
		running.Go(func() { rejectAll(ctx, watcher, func(err error) { visit("rdma_cm", func() error { return err }) }) })
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			stop(err)
			break
		}
		running.Go(func() {
			defer conn.Close()
			err := greet(ctx, conn, false)
			switch {
			case errors.Is(err, errSilent): // a script that asks whether the port is open
			case err != nil:
				conn.Close()
				visit(conn.RemoteAddr().String(), func() error { return err })
			default:
				visit(conn.RemoteAddr().String(), func() error { return answer(ctx, conn, s.Host, s.Observers) })
			}
		})
	}
	if err := context.Cause(ctx); !errors.Is(err, served) && parent.Err() == nil {
		return err
	}
	return nil
}

func rejectAll(ctx context.Context, watcher *verbs.CMListener, report func(error)) {
	defer watcher.Close()
	for {
		request, err := watcher.Next(ctx)
		if err != nil {
			report(err)
			return
		}
		report(errors.Join(fmt.Errorf("%w with -R, %s", ErrStockPeer, stockCure), request.Close()))
	}
}

// deviceWith returns the device and port that have an IP address.
func deviceWith(ip netip.Addr) (string, verbs.PortNum, error) {
	probe, err := verbs.ListenCM(netip.AddrPortFrom(ip, 0))
	if err != nil {
		return "", 0, fmt.Errorf("-R: %w", err)
	}
	name, port := probe.Device()
	return name, port, probe.Close()
}

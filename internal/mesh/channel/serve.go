package channel

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"
)

// proofTimeout is how long a connection may stay unproved. A dialer that was
// only stopped for that long finds the connection closed, and dials again.
const proofTimeout = 20 * time.Second

// minDialTimeout leaves time to send a lost SYN again.
const minDialTimeout = 2 * time.Second

// Dial connects and authenticates. Only ctx bounds the second step, since the
// listener's process may be stopped.
func (c Config) Dial(ctx context.Context, network, address string) (*Channel, error) {
	dialer := net.Dialer{Timeout: max(cmp.Or(c.DialTimeout, c.Liveness), minDialTimeout)}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return c.Client(ctx, conn)
}

// ListenTCP listens for Serve. Go would ask for multipath TCP, whose sockets lack
// options that a channel needs on some kernels.
func ListenTCP(address string) (net.Listener, error) { return Listen("tcp", address) }

// Listen is ListenTCP on the network "tcp", "tcp4" or "tcp6".
func Listen(network, address string) (net.Listener, error) {
	var c net.ListenConfig
	c.SetMultipathTCP(false)
	return c.Listen(context.Background(), network, address)
}

// Serve hands each connection that proves the key to handle, which then owns it.
// Every connection has a goroutine, so none can delay another. When ctx ends,
// Serve closes l and waits for the handlers.
func (c Config) Serve(ctx context.Context, l net.Listener, log *slog.Logger, handle func(*Channel)) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer l.Close()
	defer context.AfterFunc(ctx, func() { l.Close() })()

	var warnMismatch, warnAccept sync.Once
	admit := func(conn net.Conn) {
		proving, cancel := context.WithTimeout(ctx, proofTimeout)
		ch, err := c.Server(proving, conn)
		cancel()
		if err == nil {
			handle(ch)
			return
		}
		level := slog.LevelDebug
		if Mismatch(err) {
			warnMismatch.Do(func() { level = slog.LevelWarn })
		}
		log.Log(ctx, level, "refused a connection", "from", conn.RemoteAddr(), "reason", err)
	}
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			handlers.Go(func() { admit(conn) })
		case errors.Is(err, net.ErrClosed):
			return
		default: // out of descriptors or memory, which may pass
			warnAccept.Do(func() { log.Warn("cannot accept connections; trying on", "reason", err) })
			Pause(ctx, 50*time.Millisecond)
		}
	}
}

// Mismatch reports whether err comes from an ibex process with another key or
// version, which trying again will not cure.
func Mismatch(err error) bool {
	_, version := errors.AsType[*VersionError](err)
	return version || errors.Is(err, ErrWrongKey)
}

// Pause sleeps for d, and reports whether ctx outlasted it.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

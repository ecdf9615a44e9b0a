package ibnet

import (
	"cmp"
	"errors"
	"io"
	"net"
	"time"

	"github.com/ibex-rdma/ibex/internal/memcheck"
	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/rndv"
)

// Conn is the [net.Conn] that Dial and Accept return. Its errors are those of a
// [net.TCPConn]: io.EOF, or a [*net.OpError] that wraps os.ErrDeadlineExceeded,
// net.ErrClosed, syscall.EPIPE after either end has closed, or syscall.ECONNRESET
// if the peer died or broke the protocol.
type Conn struct {
	stream        *rndv.Stream
	engine        *engine
	network       string
	local, remote net.Addr
}

func newConn(e *engine, network string, g mesh.Guest) (*Conn, error) {
	stream, err := e.Engine.OpenStream(g.Connection)
	if err != nil {
		return nil, err
	}
	e.retain()
	return &Conn{stream, e, network, g.Local, g.Remote}, nil
}

// Read implements [net.Conn]. It returns io.EOF only if the peer closed, and only
// after all that it wrote.
func (c *Conn) Read(b []byte) (int, error) {
	if err := memcheck.Check(b, memcheck.Write); err != nil {
		return 0, c.wrap("read", err)
	}
	n, err := c.stream.Read(b)
	return n, c.wrap("read", err)
}

// Write implements [net.Conn]. It blocks while the peer has 1 MiB unread. The
// bytes that it counts are sent even if it times out, and no others.
func (c *Conn) Write(b []byte) (int, error) {
	if err := memcheck.Check(b, memcheck.Read); err != nil {
		return 0, c.wrap("write", err)
	}
	n, err := c.stream.Write(b)
	return n, c.wrap("write", err)
}

// CloseWrite ends the peer's reads after what has been written. Reads here go on.
func (c *Conn) CloseWrite() error { return c.wrap("close", c.stream.CloseWrite()) }

// Close implements [net.Conn]. It waits up to [Options.Grace] until all that was
// written is in the peer's process, whether or not the peer's program reads.
func (c *Conn) Close() error {
	err := c.stream.Close()
	if err == nil {
		c.engine.release()
	}
	return c.wrap("close", err)
}

// reset closes a connection that the program has never seen, and tells the peer why.
func (c *Conn) reset(cause error) {
	c.stream.Reset(cause)
	c.engine.release()
}

// LocalAddr returns a [*net.TCPAddr]: this end of the connection that began c.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns the other end.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error { return c.wrap("set", c.stream.SetReadDeadline(t)) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.wrap("set", c.stream.SetWriteDeadline(t))
}

// Route says how a peer is reached.
type Route struct {
	// Link is "shm", "rc" or "tcp".
	Link string
	// Reason says why that link was chosen, and why not a better one.
	Reason string
	// Path describes what carries the data, such as the device, port and MTU.
	Path string
	// Software is set for an RDMA device that the processor emulates, such as rxe.
	Software bool
}

// Route returns the link in use.
func (c *Conn) Route() Route { return Route(c.stream.Route()) }

func (c *Conn) wrap(op string, err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return &net.OpError{Op: op, Net: c.network, Source: c.local, Addr: c.remote, Err: err}
}

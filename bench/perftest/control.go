package perftest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ibex-rdma/ibex/bench/result"
)

// greeting opens a connection, from each end. It has the length of the version
// with which stock perftest opens, so that one answers it instead of waiting.
const (
	greetingName = "ib_bench raw "
	greeting     = greetingName + "01\n"
)

// patience bounds the wait for a peer that should answer at once.
const patience = 10 * time.Second

// ErrStockPeer means that the other end is the stock perftest.
var ErrStockPeer = errors.New("the other end is stock perftest")

const stockCure = "which speaks another protocol: run ib_bench at both ends"

var (
	errSilent      = errors.New("the other end closed the connection without a word")
	errPeerStopped = errors.New("the other end was interrupted")

	stockVersion = regexp.MustCompile(`^\d+\.\d+`)
	stockKeys    = regexp.MustCompile(`^[[:xdigit:]]{4}:[[:xdigit:]]{4}:`) // with --dont_xchg_versions
)

// greet swaps greetings, the client's first.
func greet(ctx context.Context, conn net.Conn, client bool) error {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// A failed write or deadline shows in the read that follows, with a better error.
	_ = conn.SetDeadline(time.Now().Add(patience))
	if client {
		_, _ = io.WriteString(conn, greeting)
	}
	heard := make([]byte, len(greeting))
	n, err := io.ReadFull(conn, heard)
	if !client && err == nil {
		_, _ = io.WriteString(conn, greeting)
	}
	switch text := string(heard[:n]); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case text == greeting:
		return conn.SetDeadline(time.Time{})
	case strings.HasPrefix(text, greetingName):
		return fmt.Errorf("the other end speaks %q and this one %q: use the same ib_bench at both", text, greeting)
	case stockVersion.MatchString(text):
		return fmt.Errorf("%w %s, %s", ErrStockPeer, stockVersion.FindString(text), stockCure)
	case stockKeys.MatchString(text):
		return fmt.Errorf("%w, %s", ErrStockPeer, stockCure)
	case n > 0:
		return fmt.Errorf("the other end is not ib_bench: it said %q", text)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the other end said nothing for %v: it is not ib_bench, and may be stock perftest with --dont_xchg_versions", patience)
	}
	return errSilent
}

// maxEnvelope has room for the address of an end with maxQPs.
const maxEnvelope = 1 << 20

// envelope is one line of JSON on the connection.
type envelope struct {
	Body    json.RawMessage `json:",omitempty"`
	Error   string          `json:",omitempty"`
	Stopped bool            `json:",omitempty"`
}

// control is the connection over which the ends keep in step. It is always
// being read, so a peer that fails or dies ends even a loop that never blocks.
type control struct {
	conn   net.Conn
	ctx    context.Context // ends with the connection or the caller's context
	cancel context.CancelCauseFunc
	broken atomic.Bool // ctx has ended; cheap enough for a polling loop
	inbox  chan json.RawMessage
}

func newControl(ctx context.Context, conn net.Conn) *control {
	c := &control{conn: conn, inbox: make(chan json.RawMessage, 4)} // a peer is at most two messages ahead
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	context.AfterFunc(c.ctx, func() {
		c.broken.Store(true)
		_ = conn.SetWriteDeadline(time.Now().Add(patience)) // fails only once closed
	})
	go func() { c.cancel(c.read()) }()
	return c
}

func (c *control) read() error {
	lines := bufio.NewScanner(c.conn)
	lines.Buffer(nil, maxEnvelope)
	for lines.Scan() {
		var e envelope
		switch err := json.Unmarshal(lines.Bytes(), &e); {
		case err != nil:
			return fmt.Errorf("the other end sent a bad message: %w", err)
		case e.Stopped:
			return errPeerStopped
		case e.Error != "":
			return fmt.Errorf("the other end failed: %s", result.OneLine(e.Error))
		}
		select {
		case c.inbox <- e.Body:
		default:
			return errors.New("the other end sent messages out of turn")
		}
	}
	return errors.Join(errors.New("the other end has gone"), lines.Err())
}

func (c *control) cause() error { return context.Cause(c.ctx) }

// waiting reports whether receive has a message at once.
func (c *control) waiting() bool { return len(c.inbox) > 0 }

func (c *control) send(message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	if json.NewEncoder(c.conn).Encode(envelope{Body: body}) != nil {
		<-c.ctx.Done() // the reader learns why
		return c.cause()
	}
	return nil
}

func receive[M any](c *control) (message M, err error) {
	select {
	case body := <-c.inbox:
		err = json.Unmarshal(body, &message)
		return message, err
	case <-c.ctx.Done():
		if c.waiting() { // the peer's last words
			return receive[M](c)
		}
		return message, c.cause()
	}
}

// swap sends this end's message and returns the peer's.
func swap[M any](c *control, mine M) (theirs M, err error) {
	if err := c.send(mine); err != nil {
		return theirs, err
	}
	return receive[M](c)
}

// close first tells the peer of a failure, if it still listens.
func (c *control) close(failure error) {
	if failure != nil {
		_ = c.conn.SetWriteDeadline(time.Now().Add(time.Second))
		_ = json.NewEncoder(c.conn).Encode(envelope{Error: failure.Error(), Stopped: errors.Is(failure, context.Canceled)})
	}
	c.conn.Close()
	c.cancel(net.ErrClosed)
}

// localIP returns this end's address, which is loopback for a pipe.
func (c *control) localIP() netip.Addr {
	if address, ok := c.conn.LocalAddr().(*net.TCPAddr); ok {
		return address.AddrPort().Addr().Unmap()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

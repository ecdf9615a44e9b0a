// Package loop is the link by which a rank sends to itself, so that such
// messages follow the same protocol as any others.
package loop

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/ibex-rdma/ibex/link"
)

const (
	maxFrame = 32<<10 + 64
	capacity = 4 * maxFrame
)

// Link has one connection, whose frames come back to its own sink.
type Link struct {
	notifier link.Notifier
	sink     link.Sink
	buf      []byte
	ends     []int // where each undelivered frame ends in buf
	armed    bool
	ended    bool
}

// Open returns the link. It allocates nothing until it is used.
func Open(n link.Notifier) *Link { return &Link{notifier: n} }

// Connection returns the connection to this process. Call it once.
func (l *Link) Connection() link.Connection {
	control := &control{messages: make(chan []byte, 8), closed: make(chan struct{})}
	return link.Connection{Conn: (*conn)(l), Control: control, Link: l.Name(), Reason: "the peer is this process"}
}

// Name implements [link.Link].
func (*Link) Name() string { return "self" }

// Connect implements [link.Link].
func (*Link) Connect(context.Context, link.Handshake) (link.Conn, error) {
	return nil, errors.New("the self link reaches no other process")
}

// Poll implements [link.Link].
func (l *Link) Poll() bool {
	if !l.ready() {
		return false
	}
	if l.ended {
		l.sink.Closed()
		*l = Link{}
		return true
	}
	start := 0
	for _, end := range l.ends {
		l.sink.Frame(l.buf[start:end])
		start = end
	}
	l.buf, l.ends = l.buf[:0], l.ends[:0]
	return true
}

func (l *Link) ready() bool { return len(l.ends) > 0 || l.ended }

// Arm implements [link.Link].
func (l *Link) Arm() bool {
	l.armed = !l.ready()
	return l.armed
}

func (l *Link) wake() {
	if l.armed {
		l.armed = false
		l.notifier.Wake()
	}
}

// Adopt implements [link.Link].
func (*Link) Adopt(*link.Memory) {}

// Forget implements [link.Link].
func (*Link) Forget(*link.Memory) {}

// Close implements [link.Link].
func (*Link) Close() error { return nil }

type conn Link

func (*conn) Traits() link.Traits {
	return link.Traits{MaxFrame: maxFrame, Solo: 8, Path: "memory"}
}

func (c *conn) Start(sink link.Sink) { c.sink = sink }

func (c *conn) Reserve(n int) []byte {
	if c.buf == nil {
		c.buf = make([]byte, 0, capacity)
	}
	room := min(capacity-len(c.buf), maxFrame)
	if room < n {
		return nil
	}
	return c.buf[len(c.buf) : len(c.buf)+room]
}

func (c *conn) Commit(n int) {
	c.buf = c.buf[:len(c.buf)+n]
	c.ends = append(c.ends, len(c.buf))
	(*Link)(c).wake()
}

func (c *conn) Shutdown() { c.Cut() }

func (c *conn) Cut() {
	c.ended = true
	(*Link)(c).wake()
}

// control has room for every signal that one connection ever sends.
type control struct {
	messages chan []byte
	closed   chan struct{}
	once     sync.Once
}

func (c *control) Send(msg []byte) error {
	c.messages <- msg
	return nil
}

func (c *control) Recv() ([]byte, error) {
	select {
	case msg := <-c.messages:
		return msg, nil
	case <-c.closed:
		return nil, io.EOF
	}
}

func (c *control) Close() error {
	c.once.Do(func() { close(c.closed) })
	return nil
}

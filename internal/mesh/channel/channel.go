// Package channel carries bounded messages, and descriptors, between two
// processes that have proved a shared key to each other. It knows nothing of
// jobs or links.
package channel

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Kind says what a message means.
type Kind uint8

// The kinds of every protocol that runs over a channel.
const (
	farewell Kind = iota + 1 // why the sender is hanging up

	Register // a rank's card, to rank 0
	Absent   // whom rank 0 still awaits
	Table    // every rank's card
	Received // the table has arrived

	Call   // what a dialer wants of a peer
	Answer // the call is taken

	Offer   // the links that the sender has
	Swap    // a link's endpoint
	Verdict // how the sender's try of a link ended
	Control // a message between the engines
)

// MaxBody is the size limit of a message, unless its reader sets another.
const MaxBody = 64 << 10

// A header is the kind, the number of files, and the length of the body.
const headerSize = 1 + 1 + 4

// ErrMalformed means that the peer broke the protocol.
var ErrMalformed = errors.New("malformed message from the peer")

// Message is one unit on a channel. Its receiver owns the files.
type Message struct {
	Kind  Kind
	Body  []byte
	Files []*os.File
}

// Discard closes the message's files.
func (m Message) Discard() {
	for _, f := range m.Files {
		f.Close()
	}
}

// Decode checks the message's kind and reads its body into v, unless v is nil.
// It discards any files.
func (m Message) Decode(want Kind, v any) error {
	m.Discard()
	if m.Kind != want {
		return fmt.Errorf("%w: kind %d where %d was due", ErrMalformed, m.Kind, want)
	}
	if v == nil {
		return nil
	}
	if err := json.Unmarshal(m.Body, v); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return nil
}

func (m Message) marshal() []byte {
	b := append(make([]byte, 0, headerSize+len(m.Body)), byte(m.Kind), byte(len(m.Files)))
	return append(binary.BigEndian.AppendUint32(b, uint32(len(m.Body))), m.Body...)
}

// Channel is an authenticated connection. One goroutine at a time receives; any
// may send or close. It never reads ahead, so Detach loses nothing.
type Channel struct {
	conn    net.Conn
	sending sync.Mutex
	closed  atomic.Bool
}

// Send writes m. That the peer has hung up is no error here: the next Recv
// reports it, with the reason that the peer gave.
func (c *Channel) Send(m Message) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	var err error
	if len(m.Files) > 0 {
		err = c.writeFiles(m.marshal(), m.Files)
	} else {
		_, err = c.conn.Write(m.marshal())
	}
	if HungUp(err) {
		return nil
	}
	return err
}

// SendValue sends a message for Expect or Decode to read.
func (c *Channel) SendValue(kind Kind, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return c.Send(Message{Kind: kind, Body: body})
}

// Expect receives a message of the given kind, and decodes it.
func (c *Channel) Expect(ctx context.Context, want Kind, v any) error {
	m, err := c.Recv(ctx, MaxBody)
	if err != nil {
		return err
	}
	return m.Decode(want, v)
}

// Recv waits for a message of at most limit bytes. If the peer has refused us,
// the error is a *RefusedError. If it is ctx's cause, nothing was read and the
// channel is still good.
func (c *Channel) Recv(ctx context.Context, limit int) (Message, error) {
	defer interruptReads(ctx, c.conn)()
	m, begun, err := c.read(max(limit, MaxBody))
	switch {
	case c.closed.Load():
		err = net.ErrClosed
	case errors.Is(err, os.ErrDeadlineExceeded) && !begun && ctx.Err() != nil:
		err = context.Cause(ctx)
	case err != nil:
	case m.Kind == farewell:
		err = parseRefusal(m)
	case len(m.Body) > limit:
		err = tooLong(len(m.Body), limit)
	default:
		return m, nil
	}
	m.Discard()
	return Message{}, err
}

func (c *Channel) read(limit int) (m Message, begun bool, err error) {
	var header [headerSize]byte
	n, files, err := c.readFiles(header[:])
	m.Files = files
	if err != nil {
		return m, n > 0, err
	}
	if _, err := io.ReadFull(c.conn, header[n:]); err != nil {
		return m, true, err
	}
	if int(header[1]) != len(files) {
		return m, true, fmt.Errorf("%w: %d of %d descriptors arrived (is ulimit -n too low?)", ErrMalformed, len(files), header[1])
	}
	length := int(binary.BigEndian.Uint32(header[2:]))
	if length > limit {
		return m, true, tooLong(length, limit)
	}
	m.Kind, m.Body = Kind(header[0]), make([]byte, length)
	_, err = io.ReadFull(c.conn, m.Body)
	return m, true, err
}

func tooLong(length, limit int) error {
	return fmt.Errorf("%w: %d bytes, over the limit of %d", ErrMalformed, length, limit)
}

// interruptReads makes conn's reads fail once ctx has ended, until undo is called.
func interruptReads(ctx context.Context, conn net.Conn) (undo func()) {
	fired := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = conn.SetReadDeadline(time.Unix(1, 0))
		close(fired)
	})
	return func() {
		if !stop() {
			<-fired
			_ = conn.SetReadDeadline(time.Time{})
		}
	}
}

// HungUp reports whether err means that the other end closed the connection.
func HungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

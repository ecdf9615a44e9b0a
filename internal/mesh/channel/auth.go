package channel

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// Version numbers everything that two processes exchange: these messages, the
// links' endpoints and the engine's frames. Raise it when any of them changes.
const Version = 1

// magic and the version open a connection, in this and every later version.
const magic = "ibex"

// The ways in which authentication fails, besides a *VersionError.
var (
	ErrStranger = errors.New("the other end does not speak ibex's protocol")
	ErrWrongKey = errors.New("the other end has a different key")
)

// VersionError reports a peer of another wire version.
type VersionError struct{ Theirs uint16 }

func (e *VersionError) Error() string {
	return fmt.Sprintf("the other end has wire version %d and this process has %d: build both with the same release of ibex", e.Theirs, Version)
}

// Config is what both ends of a channel need.
type Config struct {
	Key []byte
	// Service names the protocol to follow. A proof is good for no other.
	Service string
	// Liveness is the time within which a cut TCP connection fails.
	Liveness time.Duration
	// DialTimeout bounds the making of a connection. Zero means Liveness.
	DialTimeout time.Duration
}

// Client authenticates a connection that we dialled, and closes it on failure.
func (c Config) Client(ctx context.Context, conn net.Conn) (*Channel, error) {
	return c.authenticate(ctx, conn, func(mine greeting) error {
		var theirs greeting
		if err := write(conn, mine[:]); err != nil {
			return err
		}
		if err := theirs.read(conn); err != nil {
			return err
		}
		if err := write(conn, c.proof("client", mine, theirs)); err != nil {
			return err
		}
		return expectProof(conn, c.proof("server", mine, theirs))
	})
}

// Server authenticates a connection that we accepted, and closes it on failure.
// The client proves the key first, so a stranger gets nothing to guess against.
func (c Config) Server(ctx context.Context, conn net.Conn) (*Channel, error) {
	return c.authenticate(ctx, conn, func(mine greeting) error {
		var theirs greeting
		err := theirs.read(conn)
		if _, other := errors.AsType[*VersionError](err); err == nil || other {
			err = errors.Join(err, write(conn, mine[:]))
		}
		if err != nil {
			return err
		}
		if err := expectProof(conn, c.proof("client", theirs, mine)); err != nil {
			_ = write(conn, make([]byte, sha256.Size)) // a void proof tells the client
			return err
		}
		return write(conn, c.proof("server", theirs, mine))
	})
}

func (c Config) authenticate(ctx context.Context, conn net.Conn, converse func(greeting) error) (*Channel, error) {
	undo := interruptReads(ctx, conn)
	err := watch(conn, c.Liveness)
	if err == nil {
		err = converse(newGreeting())
	}
	undo()
	if err == nil {
		return &Channel{conn: conn}, nil
	}
	conn.Close()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, err
}

const preambleSize = len(magic) + 2

// A greeting is the magic, the version and a fresh challenge.
type greeting [preambleSize + 32]byte

func newGreeting() (g greeting) {
	binary.BigEndian.PutUint16(g[copy(g[:], magic):], Version)
	rand.Read(g[preambleSize:])
	return g
}

func (g *greeting) read(r io.Reader) error {
	if _, err := io.ReadFull(r, g[:preambleSize]); err != nil {
		return err
	}
	if string(g[:len(magic)]) != magic {
		return ErrStranger
	}
	if theirs := binary.BigEndian.Uint16(g[len(magic):]); theirs != Version {
		return &VersionError{theirs}
	}
	_, err := io.ReadFull(r, g[preambleSize:])
	return err
}

// proof covers the role, so that it cannot be reflected to its maker.
func (c Config) proof(role string, client, server greeting) []byte {
	mac := hmac.New(sha256.New, c.Key)
	fmt.Fprintf(mac, "%s%s%s %s", client[:], server[:], role, c.Service)
	return mac.Sum(nil)
}

func expectProof(r io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return ErrWrongKey
	}
	return nil
}

func write(w io.Writer, b []byte) error {
	_, err := w.Write(b)
	return err
}

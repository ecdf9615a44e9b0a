package link

import (
	"errors"
	"fmt"
)

// Connection is everything that ties a session to one peer.
type Connection struct {
	Conn    Conn
	Control Control
	// Link is the name of the link behind Conn, and Reason why it was chosen.
	Link, Reason string
}

// Control is a reliable side channel for a few small messages. It outlives a
// broken Conn, and its end is how a peer's death is noticed. It needs no lock.
type Control interface {
	// Send passes msg, of at most MaxControl bytes, to the kernel. It does not
	// wait for the peer.
	Send(msg []byte) error
	// Recv blocks for the next message; one goroutine calls it. It fails when
	// either end has closed, or the peer has died or become unreachable. If the
	// peer's session ended just as it was connected, the error is that cause.
	Recv() ([]byte, error)
	// Close ends the channel. The peer still receives what was sent.
	Close() error
}

// MaxControl is the size limit of a control message, in bytes.
const MaxControl = 4096

// ErrPeerClosed means that the peer ended its session, or had already exited
// when it was first needed.
var ErrPeerClosed = errors.New("the peer has closed its session")

// AbortError reports that a rank aborted the session.
type AbortError struct {
	// Rank is the aborting process's rank in its job.
	Rank int
	Text string
}

func (e *AbortError) Error() string {
	return fmt.Sprintf("session aborted by rank %d: %s", e.Rank, e.Text)
}

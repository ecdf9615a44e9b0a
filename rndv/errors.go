package rndv

import (
	"errors"
	"fmt"

	"github.com/ibex-rdma/ibex/reqtable"
)

// Package session documents these errors for users.
var (
	ErrStale      = errors.New("ibex: stale request: it was already completed or freed")
	ErrInStatus   = errors.New("ibex: a request failed")
	ErrClosed     = errors.New("ibex: closed")
	ErrInvalid    = errors.New("ibex: invalid argument")
	ErrTruncated  = errors.New("ibex: message truncated")
	ErrAssertion  = errors.New("ibex: broken assertion")
	ErrCommFailed = errors.New("ibex: the communicator has failed")
	ErrRetracted  = errors.New("ibex: the sender cancelled the message that this receive had matched; receive again")
	ErrLinger     = errors.New("ibex: the freed session made no progress for its linger time (IBEX_LINGER)")
	ErrConcurrent = errors.New("ibex: concurrent calls on a session that declared a lower thread level; " +
		"serialize them, or ask for ThreadMultiple")
	ErrTooManyRequests = fmt.Errorf("ibex: the session has %d requests, which is the limit; complete or free some",
		reqtable.Capacity)

	errSessionClosed = fmt.Errorf("%w: the session was finalized or freed", ErrClosed)
	errCommFreed     = fmt.Errorf("%w: the communicator was freed or disconnected", ErrClosed)
	errGuestLeft     = fmt.Errorf("%w: a member from outside the job left with its last communicator; connect to it again", ErrClosed)
	errMixedSessions = fmt.Errorf("%w: the requests belong to different sessions; complete each session's apart", ErrInvalid)
)

// PeerError reports that an operation needed a peer that is gone.
type PeerError struct {
	// Rank is the peer's rank in the operation's communicator, or its world rank
	// in an error from teardown.
	Rank int
	Err  error
}

func (e *PeerError) Error() string {
	if e.Rank == Undefined {
		return fmt.Sprintf("ibex: a peer outside the job: %v", e.Err)
	}
	return fmt.Sprintf("ibex: rank %d: %v", e.Rank, e.Err)
}

func (e *PeerError) Unwrap() error { return e.Err }

func protocolError(format string, args ...any) error {
	return fmt.Errorf("the peer broke the protocol: "+format, args...)
}

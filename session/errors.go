package session

import (
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/rndv"
)

// Errors to test for with [errors.Is].
var (
	// ErrStale means that the request was already completed or freed, perhaps
	// through a copy or by another goroutine.
	ErrStale = rndv.ErrStale
	// ErrInStatus means that at least one of several requests failed. The error
	// also wraps each failure, and each status holds its own.
	ErrInStatus = rndv.ErrInStatus
	// ErrPeerClosed, inside a [PeerError], means that the peer ended its session
	// in an orderly way, or had exited before it was first needed.
	ErrPeerClosed = link.ErrPeerClosed
	// ErrClosed means that the session or the communicator was finalized or freed.
	ErrClosed = rndv.ErrClosed
	// ErrInvalid reports a bad argument or hint value. The call did nothing,
	// except that a collective then fails on every member.
	ErrInvalid = rndv.ErrInvalid
	// ErrTruncated means that a message was longer than its receive's buffer,
	// which holds its start. The sender and later messages are unaffected.
	ErrTruncated = rndv.ErrTruncated
	// ErrAssertion means that an operation broke a promise made by a hint.
	ErrAssertion = rndv.ErrAssertion
	// ErrCommFailed means that a member abandoned a collective, or that the
	// members disagreed on one.
	ErrCommFailed = rndv.ErrCommFailed
	// ErrRetracted fails a receive whose message its sender cancelled, when the
	// receive cannot wait for another: it was for a probed message, or a later
	// receive has since taken a message that it would have matched.
	ErrRetracted = rndv.ErrRetracted
	// ErrLinger means that a freed session stopped waiting; see [Options.Linger].
	ErrLinger = rndv.ErrLinger
	// ErrConcurrent refuses a call that overlaps another, in a session that
	// declared a thread level below [ThreadMultiple]. The call did nothing.
	ErrConcurrent = rndv.ErrConcurrent
	// ErrTooManyRequests refuses a request past the limit of 16,777,216 in a session.
	ErrTooManyRequests = rndv.ErrTooManyRequests
	// ErrTooManyComms refuses a communicator past the limit of 65,536 in a session.
	ErrTooManyComms = rndv.ErrTooManyComms
)

// PeerError reports that an operation needed a peer that has died, closed its
// session or become unreachable. Its fields are Rank, the peer's rank in the
// operation's communicator (in an error from teardown, its world rank), and
// Err, the cause.
type PeerError = rndv.PeerError

// AbortError reports, inside a [PeerError], a call of [Session.Abort]. Its
// fields are Rank, the caller's world rank, and Text.
type AbortError = link.AbortError

package verbs

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"syscall"

	"github.com/ibex-rdma/ibex/cgo"
)

type queueState uint8

const (
	queueClosed queueState = iota
	queueNotReady
	queueReady
)

// workQueue is what send and receive queues share. It has a lock of its own,
// so that a post waits neither for the QP's other queue nor for a transition.
type workQueue struct {
	mu     sync.Mutex
	state  queueState
	maxSGE int
	// sges holds the elements of the chain being built, and has room for maxSGE
	// to a request. It must not move meanwhile, since the requests hold its address.
	sges []cgo.SGE
}

// set returns once no post is under way.
func (q *workQueue) set(state queueState) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.state = state
}

// refusal says why a queue that is not ready takes no requests.
func (q *workQueue) refusal(call, cure string) error {
	if q.state == queueClosed {
		return closed(call)
	}
	return invalid(call, "the QP is not ready", cure)
}

// reserve returns a chain of at least count requests, and makes room for their elements.
func reserve[WR cgo.SendWR | cgo.RecvWR](q *workQueue, count int) []WR {
	count = 1 << bits.Len(uint(count-1))
	q.sges = make([]cgo.SGE, count*max(q.maxSGE, 1))
	return make([]WR, count)
}

// gather lists one request's elements in room. It leaves out empty ones, which
// mlx5 can take for 2 GiB. A list that outgrows the room is one to be refused.
func gather(room []cgo.SGE, first SGE, more []SGE) []cgo.SGE {
	for i, sge := 0, first; ; i, sge = i+1, more[i] {
		if sge.Length != 0 {
			room = append(room, cgo.SGE{Addr: sge.Addr, Length: sge.Length, LKey: uint32(sge.LKey)})
		}
		if i == len(more) {
			return room
		}
	}
}

// badRequest is why a request is refused before it reaches the provider.
type badRequest struct {
	cause       error
	fault, cure string
}

func malformed(fault, cure string) *badRequest {
	return &badRequest{syscall.EINVAL, fault, cure}
}

func tooManySGEs(count, most int) *badRequest {
	return malformed(fmt.Sprintf("%d elements", count), fmt.Sprintf("the queue was created for at most %d", most))
}

// postError describes a chain that ended after posted of its total requests:
// by the provider's error if it gave one, and otherwise by the bad request.
func postError(call string, posted, total int, err error, bad *badRequest) error {
	subject := fmt.Sprintf("after %d of %d requests", posted, total)
	switch {
	case err == nil:
		return &Error{Call: call, Subject: subject + ", " + bad.fault, Err: bad.cause, Cure: bad.cure}
	case errors.Is(err, syscall.ENOMEM): // its other meanings were ruled out before the post
		return &Error{Call: call, Subject: subject, Err: ErrQueueFull, Cure: "poll completions, then post the rest"}
	}
	return failed(call, subject, err, nil)
}

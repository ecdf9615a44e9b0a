package verbs

import (
	"slices"

	"github.com/ibex-rdma/ibex/cgo"
)

// recvQueue is the receive queue of a QP, or an SRQ.
type recvQueue struct {
	workQueue

	post   func([]cgo.RecvWR) (int, error)
	maxSGE int
	chain  []cgo.RecvWR
}

// PostRecv posts the requests in order, and says how many were posted. After
// an error those are live and the rest are not. The slice is free on return.
func (qp *QP) PostRecv(requests []RecvWR) (int, error) {
	const call = "ibv_post_recv"
	if qp.shared {
		return 0, invalid(call, qp.String()+" has no receive queue of its own", "post to its SRQ")
	}
	return qp.recv.postChain(call, requests)
}

func (q *recvQueue) postChain(call string, requests []RecvWR) (posted int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.state != queueReady {
		return 0, q.refusal(call, "call ToInit first")
	}
	chain, bad := q.build(requests)
	if len(chain) > 0 {
		posted, err = q.post(chain)
	}
	if err != nil || bad != nil {
		return posted, postError(call, posted, len(requests), err, bad)
	}
	return posted, nil
}

// build translates the requests, as far as the first bad one.
func (q *recvQueue) build(requests []RecvWR) ([]cgo.RecvWR, *badRequest) {
	elements := len(requests)
	for i := range requests {
		elements += len(requests[i].More)
	}
	q.begin(elements)
	q.chain = slices.Grow(q.chain[:0], len(requests))
	chain := q.chain[:len(requests)]
	for i := range requests {
		request := &requests[i]
		sges := q.gather(request.SGE, request.More)
		if len(sges) > q.maxSGE {
			return chain[:i], tooManySGEs(len(sges), q.maxSGE)
		}
		chain[i].ID = uint64(request.ID)
		chain[i].SetSGEs(sges)
	}
	return chain, nil
}

package verbs

import "github.com/ibex-rdma/ibex/cgo"

// recvQueue is the receive queue of a QP, or an SRQ.
type recvQueue struct {
	workQueue

	post  func([]cgo.RecvWR) (int, error)
	chain []cgo.RecvWR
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

// postChain is laid out like [QP.PostSend], and for the same reason.
func (q *recvQueue) postChain(call string, requests []RecvWR) (posted int, err error) {
	q.mu.Lock()
	if q.state != queueReady {
		defer q.mu.Unlock()
		return 0, q.refusal(call, "call ToInit first")
	}
	if len(requests) > len(q.chain) {
		q.chain = reserve[cgo.RecvWR](&q.workQueue, len(requests))
	}
	var bad *badRequest
	chain, room := q.chain[:len(requests)], q.sges
	for i := range requests {
		request := &requests[i]
		sges := gather(room[:0], request.SGE, request.More)
		if len(sges) > q.maxSGE {
			chain, bad = chain[:i], tooManySGEs(len(sges), q.maxSGE)
			break
		}
		chain[i].ID, room = uint64(request.ID), room[len(sges):]
		chain[i].SetSGEs(sges)
	}
	if len(chain) > 0 {
		posted, err = q.post(chain)
	}
	q.mu.Unlock()
	if err != nil || bad != nil {
		return posted, postError(call, posted, len(requests), err, bad)
	}
	return posted, nil
}

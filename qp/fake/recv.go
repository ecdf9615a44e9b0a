package fake

import (
	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

// recvQueue is an SRQ's receives, or a QP's.
type recvQueue struct {
	pd     *protectionDomain
	size   int
	posted fifo.Queue[verbs.RecvWR]
	cq     *completionQueue // where they complete; nil until an SRQ has a QP
}

func (q *recvQueue) post(requests []verbs.RecvWR) (int, error) {
	f := q.pd.device.fabric
	f.stats.Crossings++
	for i, wr := range requests {
		if q.posted.Len() == q.size {
			return i, f.breach("a receive queue of %d is full", q.size)
		}
		if wr.SGE.Length == 0 {
			return i, f.breach("a receive of no bytes, which mlx5 takes for 2 GiB")
		}
		q.posted.Push(wr)
		if q.cq != nil {
			q.cq.owe(1)
		}
	}
	return len(requests), nil
}

type sharedQueue struct {
	object
	recvQueue

	id   verbs.SRQID
	lost int // receives that went with a QP that was not drained
}

func (pd *protectionDomain) CreateSRQ(size int) (adapter.SRQ, error) {
	d := pd.device
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	if d.MaxSRQ == 0 || size < 1 || size > d.MaxSRQWR {
		return nil, d.fabric.breach("an SRQ of %d, where the device allows %d SRQs of %d", size, d.MaxSRQ, d.MaxSRQWR)
	}
	srq := &sharedQueue{pd: pd, size: size, id: verbs.SRQID(d.fabric.next())}
	srq.open("SRQ", d.host, &d.host.live.SRQs, &pd.object)
	return srq, nil
}

func (srq *sharedQueue) ID() verbs.SRQID { return srq.id }
func (srq *sharedQueue) Close() error    { return srq.destroy(func() {}) }

func (srq *sharedQueue) PostRecv(requests []verbs.RecvWR) (int, error) {
	f := srq.owner.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := srq.usable(); err != nil {
		return 0, err
	}
	if srq.lost > 0 {
		return 0, f.breach("an SRQ goes on after losing %d receives to a QP that was destroyed undrained", srq.lost)
	}
	return srq.post(requests)
}

func (qp *queuePair) PostRecv(requests []verbs.RecvWR) (int, error) {
	qp.fabric.mu.Lock()
	defer qp.fabric.mu.Unlock()
	if qp.closed || qp.srq != nil || qp.state == verbs.StateReset {
		return 0, qp.fabric.breach("a receive is posted to a QP that is closed, is in RESET or has an SRQ")
	}
	posted, err := qp.receives.post(requests)
	if qp.state == verbs.StateError {
		qp.flushReceives()
	}
	return posted, err
}

// accept is the responder's part of a send.
func (qp *queuePair) accept(w *work, data []byte) verbs.Status {
	if qp.receives.posted.Len() == 0 {
		_ = qp.fabric.breach("a send found no receive posted (RNR)")
		return verbs.StatusRNRRetryExceeded
	}
	wr := qp.receives.posted.Pop()
	e := entry{qp: qp, ID: wr.ID, Opcode: verbs.CompletedRecv, Bytes: uint32(len(data)), Imm: garbage}
	buf, ok := qp.pd.local(wr.SGE, verbs.AccessLocalWrite)
	if !ok || len(data) > len(buf) {
		e.Status = verbs.StatusLocalLength
		qp.cq.push(&e)
		qp.stop()
		return verbs.StatusRemoteInvalidRequest
	}
	if w.opcode == verbs.OpSendImm {
		e.Imm, e.Flags = w.imm, verbs.CompletionHasImm
	}
	e.place(wr.SGE, buf, data)
	qp.cq.push(&e)
	return verbs.StatusSuccess
}

// flushReceives is the receive side of a failure. A QP with an SRQ keeps one
// receive for a while, as if a message had begun to arrive.
func (qp *queuePair) flushReceives() {
	if qp.srq == nil {
		for qp.receives.posted.Len() > 0 {
			qp.flushReceive(qp.receives.posted.Pop().ID)
		}
		return
	}
	if peer := qp.fabric.qps[qp.rtr.DestQPN]; peer != nil && peer.sending() && qp.receives.posted.Len() > 0 {
		qp.taken = append(qp.taken, qp.receives.posted.Pop().ID)
	}
	if qp.device.NoLastWQE {
		qp.flushTaken()
	} else {
		qp.device.raise(verbs.AsyncEvent{Type: verbs.EventLastWQEReached, QPN: qp.number})
	}
}

func (qp *queuePair) flushTaken() {
	for _, id := range qp.taken {
		qp.flushReceive(id)
	}
	qp.taken = nil
}

func (qp *queuePair) flushReceive(id verbs.WRID) {
	qp.cq.push(&entry{qp: qp, ID: id, Status: verbs.StatusFlushed})
}

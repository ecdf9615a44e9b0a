package fake

import (
	"errors"

	"github.com/ibex-rdma/ibex/verbs"
)

// work is a request in a send queue.
type work struct {
	entry // its Status is the outcome

	opcode   verbs.Opcode
	flags    verbs.SendFlags
	imm      uint32
	local    verbs.SGE
	remote   verbs.RemoteAddr
	inline   []byte // only during the post, unless the request had to wait
	finished bool
}

func (qp *queuePair) PostSend(requests []verbs.SendWR) (int, error) {
	f := qp.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stats.Crossings++
	for i := range requests {
		if err := qp.admit(&requests[i]); err != nil {
			return i, err
		}
		qp.enqueue(&requests[i])
	}
	return len(requests), nil
}

func (qp *queuePair) admit(wr *verbs.SendWR) error {
	f := qp.fabric
	switch {
	case qp.closed || !qp.wasRTS:
		return f.breach("a request is posted to a QP that is closed or never reached RTS")
	case qp.occupied == qp.caps.MaxSendWR:
		return errors.Join(verbs.ErrQueueFull, f.breach("the send queue is full: only a polled completion frees slots"))
	case len(wr.Inline) > qp.caps.MaxInline || len(wr.Inline) > 0 && wr.Opcode == verbs.OpRead:
		return f.breach("%d bytes of inline data on a %s, where the QP takes %d", len(wr.Inline), wr.Opcode, qp.caps.MaxInline)
	case wr.More != nil || wr.Opcode == verbs.OpWriteImm || wr.Opcode > verbs.OpRead:
		return f.breach("the fake has no scatter lists, atomics or writes with immediate data")
	}
	return nil
}

func (qp *queuePair) enqueue(wr *verbs.SendWR) {
	stats := &qp.fabric.stats
	switch wr.Opcode {
	case verbs.OpRead:
		stats.Reads++
	case verbs.OpWrite:
		stats.Writes++
	default:
		stats.Sends++
		if len(wr.Inline) == 0 && wr.SGE.Length == 0 {
			stats.EmptySends++
		}
	}
	if wr.Flags&verbs.SendSignaled != 0 {
		stats.Signalled++
	}
	qp.occupied++
	qp.cq.owe(1)
	qp.sends.Push(work{
		qp: qp, isSend: true, ID: wr.ID, Bytes: garbage, Imm: garbage,
		opcode: wr.Opcode, flags: wr.Flags, imm: wr.Imm, local: wr.SGE, remote: wr.Remote, inline: wr.Inline,
	})
	qp.advance()
	if last := qp.sends.Len() - 1; last >= qp.started {
		w := qp.sends.At(last)
		w.inline = append([]byte(nil), w.inline...)
	}
}

// sending reports whether a send is waiting to leave.
func (qp *queuePair) sending() bool {
	return qp.started < qp.sends.Len() && qp.sends.At(qp.started).opcode <= verbs.OpSendImm
}

// advance starts what may start, and completes in order what has finished. A
// read touches memory only when its CQ is polled, so later requests overtake it.
func (qp *queuePair) advance() {
	for !qp.device.dead && qp.started < qp.sends.Len() && qp.mayStart(qp.sends.At(qp.started)) {
		w := qp.sends.At(qp.started)
		qp.started++
		if w.opcode != verbs.OpRead || qp.state == verbs.StateError {
			qp.finish(w)
		} else if qp.reads++; qp.reads == 1 {
			qp.cq.reading.Push(qp)
			qp.cq.notify()
		}
	}
	for qp.started > 0 && qp.sends.At(0).finished {
		qp.silent++
		if w := qp.sends.At(0); w.Status != verbs.StatusSuccess || w.flags&verbs.SendSignaled != 0 {
			w.frees, qp.silent = qp.silent, 0
			qp.cq.push(&w.entry)
		}
		qp.sends.Pop()
		qp.started--
	}
}

func (qp *queuePair) mayStart(w *work) bool {
	switch {
	case qp.state == verbs.StateError:
		return true
	case qp.fabric.held, w.flags&verbs.SendFence != 0 && qp.reads > 0:
		return false
	}
	return w.opcode != verbs.OpRead || qp.reads < int(qp.rts.MaxRdAtomic)
}

func (qp *queuePair) finishReads() {
	for i := 0; qp.reads > 0 && !qp.device.dead; i++ {
		if w := qp.sends.At(i); !w.finished {
			qp.reads--
			qp.finish(w)
		}
	}
	if !qp.closed {
		qp.advance()
	}
}

func (qp *queuePair) finish(w *work) {
	w.Status, w.finished = verbs.StatusFlushed, true
	if qp.state != verbs.StateError {
		w.Status = qp.execute(w)
	}
	if w.Status != verbs.StatusSuccess {
		qp.enterError()
	}
}

// enterError leaves it to the caller to flush the send queue.
func (qp *queuePair) enterError() {
	if qp.state != verbs.StateError {
		qp.state = verbs.StateError
		qp.flushReceives()
	}
}

// stop fails the QP from outside its own send queue.
func (qp *queuePair) stop() {
	qp.enterError()
	qp.finishReads()
}

func (qp *queuePair) execute(w *work) verbs.Status {
	var access verbs.Access
	if w.opcode == verbs.OpRead {
		access = verbs.AccessLocalWrite
	}
	buf, ok := qp.pd.local(w.local, access)
	if !ok {
		return verbs.StatusLocalProtection
	}
	if len(w.inline) > 0 {
		buf = w.inline
	}
	peer := qp.peer()
	if peer == nil || min(len(buf), qp.rtr.MTU.Bytes()) > min(qp.port().WireBytes, peer.port().WireBytes) {
		return verbs.StatusRetryExceeded
	}
	if most := min(qp.port().MaxMsgSize, peer.port().MaxMsgSize); len(buf) > int(most) {
		_ = qp.fabric.breach("a message of %d bytes, where max_msg_sz is %d", len(buf), most)
		return verbs.StatusLocalLength
	}
	if w.opcode <= verbs.OpSendImm {
		w.sge, w.verify = w.local, true
		copy(w.payload[:], buf)
		return peer.accept(w, buf)
	}
	return peer.serve(w, buf)
}

// serve is the responder's part of a read or write. buf is the requester's memory.
func (qp *queuePair) serve(w *work, buf []byte) verbs.Status {
	access := verbs.AccessRemoteWrite
	if w.opcode == verbs.OpRead {
		access = verbs.AccessRemoteRead
	}
	mine, ok := qp.pd.remote(w.remote, len(buf), access)
	switch {
	case !ok || qp.init.Access&access == 0:
		qp.device.raise(verbs.AsyncEvent{Type: verbs.EventQPAccessError, QPN: qp.number})
		qp.stop()
		return verbs.StatusRemoteAccess
	case w.opcode == verbs.OpRead:
		w.Opcode, w.Bytes = verbs.CompletedRead, uint32(len(buf))
		w.place(w.local, buf, mine)
	default:
		w.Opcode = verbs.CompletedWrite
		copy(mine, buf)
	}
	return verbs.StatusSuccess
}

package fake

import (
	"bytes"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

const (
	// cqeBytes is the size of an entry, and the most payload that one carries.
	cqeBytes = 64
	// garbage fills the fields of a completion that hardware leaves undefined.
	garbage = 0x5a5a5a5a
)

// entry is a completion, and what happens only when it is polled.
type entry struct {
	verbs.Completion

	qp     *queuePair
	isSend bool
	frees  int // send queue slots

	// A small payload travels in the entry and is copied to sge by Poll. For a
	// send, it is instead the start of the data, which must not have changed.
	sge     verbs.SGE
	payload [cqeBytes]byte
	verify  bool
}

type completionQueue struct {
	object

	device  *device
	id      verbs.CQID
	size    int
	entries fifo.Queue[entry]
	// liable counts the requests that would complete here if every QP failed now.
	liable int
	// reading lists the QPs with a read whose memory access is put off until Poll.
	reading fifo.Queue[*queuePair]

	fd           int
	armed, fired bool
}

func (d *device) CreateCQ(size int) (adapter.CQ, error) {
	f := d.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if size < 1 || size > d.MaxCQE {
		return nil, f.breach("a CQ of %d entries, where the device allows %d", size, d.MaxCQE)
	}
	cq := &completionQueue{device: d, id: verbs.CQID(f.next()), size: size}
	var err error
	if cq.fd, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return nil, err
	}
	if err := cq.pin(d.host, (size+1)*cqeBytes); err != nil {
		_ = unix.Close(cq.fd)
		return nil, err
	}
	cq.open("CQ", d.host, &d.host.live.CQs, &d.object)
	return cq, nil
}

func (cq *completionQueue) ID() verbs.CQID { return cq.id }
func (cq *completionQueue) FD() int        { return cq.fd }
func (cq *completionQueue) Close() error   { return cq.destroy(func() { _ = unix.Close(cq.fd) }) }

// owe adds requests to those that may complete here.
func (cq *completionQueue) owe(requests int) {
	if cq.liable += requests; requests > 0 && cq.liable > cq.size {
		_ = cq.device.fabric.breach("a CQ of %d entries would overrun if its %d requests were flushed", cq.size, cq.liable)
	}
}

func (cq *completionQueue) push(e *entry) {
	if cq.entries.Len() == cq.size {
		cq.device.raise(verbs.AsyncEvent{Type: verbs.EventCQError, CQ: cq.id})
		return
	}
	e.QPN = e.qp.number
	if e.Status != verbs.StatusSuccess {
		e.Opcode, e.Bytes, e.Imm, e.Flags = verbs.CompletedRecv, garbage, garbage, verbs.CompletionHasImm
	}
	cq.entries.Push(*e)
	cq.notify()
}

func (cq *completionQueue) notify() {
	if cq.armed {
		cq.armed, cq.fired = false, true
		_, _ = unix.Write(cq.fd, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	}
}

// enter starts a call on the data path. The caller unlocks.
func (cq *completionQueue) enter() error {
	f := cq.device.fabric
	f.mu.Lock()
	f.stats.Crossings++
	return cq.usable()
}

func (cq *completionQueue) Poll(completions []verbs.Completion) (count int, _ error) {
	defer cq.device.fabric.mu.Unlock()
	if err := cq.enter(); err != nil {
		return 0, err
	}
	for cq.reading.Len() > 0 {
		cq.reading.Pop().finishReads()
	}
	for ; count < len(completions) && cq.entries.Len() > 0; count++ {
		e := cq.entries.At(0)
		e.polled()
		completions[count] = e.Completion
		cq.entries.Pop()
	}
	return count, nil
}

func (e *entry) polled() {
	e.qp.occupied -= e.frees
	e.qp.cq.liable -= e.frees
	if !e.isSend {
		e.qp.cq.liable--
	}
	if e.verify {
		if data, ok := e.qp.pd.local(e.sge, 0); ok && !bytes.HasPrefix(data, e.payload[:min(len(data), cqeBytes)]) {
			_ = e.qp.fabric.breach("a send's buffer was reused before its completion was polled")
		}
	} else if buf, ok := e.qp.pd.local(e.sge, verbs.AccessLocalWrite); ok {
		copy(buf, e.payload[:])
	}
}

// place delivers data to buf, the memory behind sge, now or through the entry.
func (e *entry) place(sge verbs.SGE, buf, data []byte) {
	if len(data) > cqeBytes {
		copy(buf, data)
		return
	}
	e.sge = sge.Slice(0, copy(e.payload[:], data))
}

func (cq *completionQueue) Arm() error {
	defer cq.device.fabric.mu.Unlock()
	switch err := cq.enter(); {
	case err != nil:
		return err
	case cq.device.dead:
		return syscall.EIO
	case cq.fired:
		return cq.device.fabric.breach("a CQ is armed before its last event was taken, which mlx5 ignores")
	}
	cq.armed = true
	return nil
}

func (cq *completionQueue) TakeEvent() (bool, error) {
	defer cq.device.fabric.mu.Unlock()
	if err := cq.enter(); err != nil || !cq.fired {
		return false, err
	}
	var counter [8]byte
	_, err := unix.Read(cq.fd, counter[:])
	cq.fired = false
	return true, err
}

// purge deletes a destroyed QP's entries, and returns how many were receives.
func (cq *completionQueue) purge(qp *queuePair) (receives int) {
	for range cq.entries.Len() {
		if e := cq.entries.Pop(); e.qp != qp {
			cq.entries.Push(e)
		} else if !e.isSend {
			receives++
		}
	}
	return receives
}

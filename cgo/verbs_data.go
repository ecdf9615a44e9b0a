package cgo

import (
	"math"
	"syscall"
	"unsafe"

	"github.com/ibex-rdma/ibex/cgo/internal/direct"
)

// The data path. Requests refer to each other and to their SGEs by address, so
// both arrays must be on the heap, where nothing moves, and the caller must
// keep the SGEs alive until the post returns. No slice may be empty.

// SetSGEs gives the request its list of elements, which may be empty.
func (wr *SendWR) SetSGEs(list []SGE) { wr.sgList, wr.numSGE = sgList(list) }

// SetSGEs gives the request its list of elements, which may be empty.
func (wr *RecvWR) SetSGEs(list []SGE) { wr.sgList, wr.numSGE = sgList(list) }

func sgList(list []SGE) (uintptr, int32) {
	return uintptr(unsafe.Pointer(unsafe.SliceData(list))), int32(len(list))
}

// SetRDMA aims a read or write.
func (wr *SendWR) SetRDMA(target RDMATarget) { *(*RDMATarget)(unsafe.Pointer(&wr.target)) = target }

// SetAtomic aims an atomic.
func (wr *SendWR) SetAtomic(target AtomicTarget) {
	*(*AtomicTarget)(unsafe.Pointer(&wr.target)) = target
}

// SetUD aims a datagram.
func (wr *SendWR) SetUD(ah *AH, qpn, qkey uint32) {
	*(*udTarget)(unsafe.Pointer(&wr.target)) = udTarget{uintptr(unsafe.Pointer(ah)), qpn, qkey}
}

// PostSend posts the requests as one chain and says how many were queued.
func (qp *QP) PostSend(chain []SendWR) (int, error) {
	last := len(chain) - 1
	for i := range last {
		chain[i].next = uintptr(unsafe.Pointer(&chain[i+1]))
	}
	chain[last].next = 0
	call := dataCall{fn: qp.context.postSend, queue: unsafe.Pointer(qp), requests: unsafe.Pointer(&chain[0])}
	if status := direct.Call(postEntry, unsafe.Pointer(&call)); status != 0 {
		return call.queued(len(chain), unsafe.Sizeof(chain[0])), statusError(int(status))
	}
	return len(chain), nil
}

// PostRecv posts the requests as one chain and says how many were queued.
func (qp *QP) PostRecv(chain []RecvWR) (int, error) {
	return postRecv(qp.context.postRecv, unsafe.Pointer(qp), chain)
}

// PostRecv posts the requests as one chain and says how many were queued.
func (srq *SRQ) PostRecv(chain []RecvWR) (int, error) {
	return postRecv(srq.context.postSRQRecv, unsafe.Pointer(srq), chain)
}

func postRecv(fn uintptr, queue unsafe.Pointer, chain []RecvWR) (int, error) {
	last := len(chain) - 1
	for i := range last {
		chain[i].next = uintptr(unsafe.Pointer(&chain[i+1]))
	}
	chain[last].next = 0
	call := dataCall{fn: fn, queue: queue, requests: unsafe.Pointer(&chain[0])}
	if status := direct.Call(postEntry, unsafe.Pointer(&call)); status != 0 {
		return call.queued(len(chain), unsafe.Sizeof(chain[0])), statusError(int(status))
	}
	return len(chain), nil
}

// dataCall mirrors ibex_data_call.
type dataCall struct {
	fn              uintptr
	queue, requests unsafe.Pointer
	extra           uintptr
}

// queued says how many of a failed post's requests, each of that size, are live.
func (c *dataCall) queued(total int, size uintptr) int {
	if c.extra == 0 { // rxe names no request when all were queued but its doorbell failed
		return total
	}
	return int((c.extra - uintptr(c.requests)) / size)
}

// Poll fills completions, which may be on the stack, and says how many it took.
func (cq *CQ) Poll(completions []WC) (int, error) {
	call := dataCall{cq.context.pollCQ, unsafe.Pointer(cq), unsafe.Pointer(&completions[0]), uintptr(min(len(completions), math.MaxInt32))}
	taken := int(direct.Call(pollEntry, unsafe.Pointer(&call)))
	if taken < 0 { // the value is no error number
		return 0, syscall.EIO
	}
	return taken, nil
}

// Arm calls ibv_req_notify_cq.
func (cq *CQ) Arm(solicitedOnly bool) error {
	var flag uintptr
	if solicitedOnly {
		flag = 1
	}
	return function(cq.context.reqNotifyCQ).status3(uintptr(unsafe.Pointer(cq)), flag, 0)
}

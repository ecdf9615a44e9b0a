package verbs

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"

	"github.com/ibex-rdma/ibex/cgo"
)

type sendQueue struct {
	workQueue

	raw   *cgo.QP
	chain []cgo.SendWR
}

// PostSend posts the requests in order, and says how many were posted. After
// an error those are live and the rest are not; [ErrQueueFull] means that the
// rest can follow later. The slice and all inline data are free on return.
//
// The QP must have reached RTS. It may have failed since, and then flushes them.
func (qp *QP) PostSend(requests []SendWR) (posted int, err error) {
	const call = "ibv_post_send"
	q := &qp.send
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.state != queueReady {
		return 0, q.refusal(call, "call ToInit, ToRTR and ToRTS first")
	}
	if qp.kind == UD {
		qp.pd.addresses.RLock()
		defer qp.pd.addresses.RUnlock()
	}
	chain, bad := qp.buildSends(requests)
	if len(chain) > 0 {
		posted, err = q.raw.PostSend(chain)
	}
	runtime.KeepAlive(requests) // the chain knows inline data only by address
	if err != nil || bad != nil {
		return posted, postError(call, posted, len(requests), err, bad)
	}
	return posted, nil
}

// buildSends translates the requests, as far as the first bad one.
func (qp *QP) buildSends(requests []SendWR) ([]cgo.SendWR, *badRequest) {
	q := &qp.send
	elements := len(requests)
	for i := range requests {
		elements += len(requests[i].More)
	}
	q.begin(elements)
	q.chain = slices.Grow(q.chain[:0], len(requests))
	chain := q.chain[:len(requests)]
	for i := range requests {
		if bad := qp.buildSend(&chain[i], &requests[i]); bad != nil {
			return chain[:i], bad
		}
	}
	return chain, nil
}

// buildSend overwrites every field of raw that the request's opcode uses.
func (qp *QP) buildSend(raw *cgo.SendWR, request *SendWR) *badRequest {
	if int(request.Opcode) >= len(opcodes) || request.Flags&^sendFlagsKnown != 0 {
		return malformed(fmt.Sprintf("%s with flags %#x", request.Opcode, request.Flags), "use only the Opcode and SendFlags constants")
	}
	raw.ID, raw.Opcode, raw.Flags = uint64(request.ID), opcodes[request.Opcode].raw, uint32(request.Flags)
	binary.BigEndian.PutUint32(raw.Imm[:], request.Imm)

	sges := qp.send.gather(request.SGE, request.More)
	if len(request.Inline) > 0 {
		if bad := qp.checkInline(request, len(sges)); bad != nil {
			return bad
		}
		raw.Flags |= cgo.IBV_SEND_INLINE
		sges = qp.send.gather(SGE{Addr: stableAddressOf(request.Inline), Length: uint32(len(request.Inline))}, nil)
	}
	if len(sges) > qp.caps.MaxSendSGE {
		return tooManySGEs(len(sges), qp.caps.MaxSendSGE)
	}
	raw.SetSGEs(sges)

	switch {
	case qp.kind == UD:
		return qp.aimDatagram(raw, request)
	case request.Opcode >= OpCompareSwap:
		return aimAtomic(raw, request, sges)
	}
	raw.SetRDMA(cgo.RDMATarget{Addr: request.Remote.Addr, RKey: uint32(request.Remote.RKey)})
	return nil
}

func (qp *QP) checkInline(request *SendWR, sges int) *badRequest {
	switch {
	case request.Opcode >= OpRead:
		return malformed("inline data on a "+request.Opcode.String(), "give an SGE for the result")
	case sges > 0:
		return malformed("both inline data and SGEs", "use one or the other")
	case len(request.Inline) > qp.caps.MaxInline:
		return malformed(fmt.Sprintf("%d bytes of inline data", len(request.Inline)),
			fmt.Sprintf("the QP takes at most %d: send from a memory region", qp.caps.MaxInline))
	}
	return nil
}

func aimAtomic(raw *cgo.SendWR, request *SendWR, sges []cgo.SGE) *badRequest {
	const wordSize = 8
	switch {
	case len(sges) != 1 || sges[0].Length != wordSize:
		return malformed("an atomic with the wrong room for its result", "give it one SGE of 8 bytes")
	case request.Remote.Addr%wordSize != 0:
		return malformed(fmt.Sprintf("an atomic at %#x", request.Remote.Addr), "align its target to 8 bytes")
	}
	raw.SetAtomic(cgo.AtomicTarget{
		Addr: request.Remote.Addr, RKey: uint32(request.Remote.RKey), CompareAdd: request.CompareAdd, Swap: request.Swap,
	})
	return nil
}

func (qp *QP) aimDatagram(raw *cgo.SendWR, request *SendWR) *badRequest {
	switch to := request.To; {
	case request.Opcode > OpSendImm:
		return malformed("a "+request.Opcode.String()+" on a UD QP", "use an RC QP")
	case to == nil || to.AH == nil || to.AH.pd != qp.pd:
		return malformed("a datagram with no address", "set To, with an AH of the QP's PD")
	case to.AH.usable == nil:
		return &badRequest{ErrClosed, "a datagram's address handle", "keep it open until its sends have completed"}
	default:
		raw.SetUD(to.AH.usable, uint32(to.QPN), uint32(to.QKey))
		return nil
	}
}

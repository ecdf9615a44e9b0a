package verbs

import (
	"encoding/binary"
	"fmt"
	"runtime"

	"github.com/ibex-rdma/ibex/cgo"
)

const atomicSize = 8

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
	// A good request for an RC QP calls nothing here but the provider: calls,
	// deferred ones too, are what is dear under emulation.
	const call = "ibv_post_send"
	q := &qp.send
	q.mu.Lock()
	if q.state != queueReady {
		defer q.mu.Unlock()
		return 0, q.refusal(call, "call ToInit, ToRTR and ToRTS first")
	}
	if qp.kind == UD {
		qp.pd.addresses.RLock()
		defer qp.pd.addresses.RUnlock()
	}
	if len(requests) > len(q.chain) {
		q.chain = reserve[cgo.SendWR](&q.workQueue, len(requests))
	}
	var bad *badRequest
	chain, room := q.chain[:len(requests)], q.sges
	for i := range requests {
		raw, request := &chain[i], &requests[i]
		sges, flags := gather(room[:0], request.SGE, request.More), uint32(request.Flags)
		inline := len(request.Inline) > 0
		switch {
		case int(request.Opcode) >= len(opcodes) || request.Flags&^sendFlagsKnown != 0:
			bad = unknownConstants(request)
		case inline && (request.Opcode >= OpRead || len(sges) > 0 || len(request.Inline) > qp.caps.MaxInline):
			bad = qp.badInline(request, len(sges))
		case len(sges) > q.maxSGE:
			bad = tooManySGEs(len(sges), q.maxSGE)
		case qp.kind == UD:
			bad = qp.aimDatagram(raw, request)
		case request.Opcode < OpCompareSwap:
			raw.SetRDMA(cgo.RDMATarget{Addr: request.Remote.Addr, RKey: uint32(request.Remote.RKey)})
		case len(sges) != 1 || sges[0].Length != atomicSize:
			bad = malformed("an atomic with the wrong room for its result", "give it one SGE of 8 bytes")
		case request.Remote.Addr%atomicSize != 0:
			bad = malformed(fmt.Sprintf("an atomic at %#x", request.Remote.Addr), "align its target to 8 bytes")
		default:
			raw.SetAtomic(cgo.AtomicTarget{
				Addr: request.Remote.Addr, RKey: uint32(request.Remote.RKey), CompareAdd: request.CompareAdd, Swap: request.Swap,
			})
		}
		if bad != nil {
			chain = chain[:i]
			break
		}
		if inline {
			sges = append(sges, cgo.SGE{Addr: stableAddressOf(request.Inline), Length: uint32(len(request.Inline))})
			flags |= cgo.IBV_SEND_INLINE
		}
		raw.ID, raw.Opcode, raw.Flags = uint64(request.ID), opcodes[request.Opcode].raw, flags
		binary.BigEndian.PutUint32(raw.Imm[:], request.Imm)
		raw.SetSGEs(sges)
		room = room[len(sges):]
	}
	if len(chain) > 0 {
		posted, err = q.raw.PostSend(chain)
	}
	q.mu.Unlock()
	runtime.KeepAlive(requests) // the chain knows inline data only by address
	if err != nil || bad != nil {
		return posted, postError(call, posted, len(requests), err, bad)
	}
	return posted, nil
}

func unknownConstants(request *SendWR) *badRequest {
	return malformed(fmt.Sprintf("%s with flags %#x", request.Opcode, request.Flags), "use only the Opcode and SendFlags constants")
}

// badInline says which rule the request's inline data breaks.
func (qp *QP) badInline(request *SendWR, sges int) *badRequest {
	switch {
	case request.Opcode >= OpRead:
		return malformed("inline data on a "+request.Opcode.String(), "give an SGE for the result")
	case sges > 0:
		return malformed("both inline data and SGEs", "use one or the other")
	}
	return malformed(fmt.Sprintf("%d bytes of inline data", len(request.Inline)),
		fmt.Sprintf("the QP takes at most %d: send from a memory region", qp.caps.MaxInline))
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

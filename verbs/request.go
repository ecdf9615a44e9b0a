package verbs

import (
	"fmt"

	"github.com/ibex-rdma/ibex/cgo"
)

// WRID is the caller's name for a work request. It comes back in the completion.
type WRID uint64

// Opcode says what a send request does.
type Opcode uint8

// The opcodes. A UD queue pair takes only the first two.
const (
	OpSend        Opcode = iota // into the peer's next receive
	OpSendImm                   // likewise, with Imm in the peer's completion
	OpWrite                     // to Remote, unseen by the peer's program
	OpWriteImm                  // to Remote, and completes a receive there with Imm
	OpRead                      // from Remote into the SGEs
	OpCompareSwap               // stores Swap at Remote if that equals CompareAdd
	OpFetchAdd                  // adds CompareAdd to Remote
)

var opcodes = [...]struct {
	raw  uint32
	text string
}{
	OpSend:        {cgo.IBV_WR_SEND, "send"},
	OpSendImm:     {cgo.IBV_WR_SEND_WITH_IMM, "send with immediate"},
	OpWrite:       {cgo.IBV_WR_RDMA_WRITE, "write"},
	OpWriteImm:    {cgo.IBV_WR_RDMA_WRITE_WITH_IMM, "write with immediate"},
	OpRead:        {cgo.IBV_WR_RDMA_READ, "read"},
	OpCompareSwap: {cgo.IBV_WR_ATOMIC_CMP_AND_SWP, "compare and swap"},
	OpFetchAdd:    {cgo.IBV_WR_ATOMIC_FETCH_AND_ADD, "fetch and add"},
}

func (o Opcode) String() string {
	if int(o) < len(opcodes) {
		return opcodes[o].text
	}
	return fmt.Sprintf("opcode %d", uint8(o))
}

// SendFlags modifies a send request.
type SendFlags uint8

// The send flags.
const (
	// SendSignaled asks for a completion even on success. Hardware frees a
	// request's slot only when its completion, or a later one, is polled, so
	// signal at least once in every MaxSendWR requests.
	SendSignaled SendFlags = cgo.IBV_SEND_SIGNALED
	// SendFence holds the request until earlier reads and atomics are done.
	SendFence SendFlags = cgo.IBV_SEND_FENCE
	// SendSolicited wakes a receiver that called [CQ.ArmSolicited].
	SendSolicited SendFlags = cgo.IBV_SEND_SOLICITED

	sendFlagsKnown = SendSignaled | SendFence | SendSolicited
)

// SendWR is a request for the send queue. Its data is either SGE followed by
// More, or Inline; with neither, it moves no bytes.
//
// The memory behind the SGEs belongs to the adapter until this request, or a
// later one on the same QP, has completed.
type SendWR struct {
	ID     WRID
	Opcode Opcode
	Flags  SendFlags
	Imm    uint32

	SGE  SGE
	More []SGE
	// Inline is copied during the post, so it needs no registration and is free
	// at once. It is for sends and writes of up to the QP's MaxInline bytes.
	// The compiler puts it on the heap: reuse a buffer to avoid allocating.
	Inline []byte

	// Remote is the target of a write, read or atomic. An atomic works on eight
	// aligned bytes in host order, and puts their old value in an SGE of that size.
	Remote     RemoteAddr
	CompareAdd uint64
	Swap       uint64

	// To is where a datagram goes. RC ignores it.
	To *Destination
}

// Destination is a remote UD queue pair.
type Destination struct {
	AH   *AH
	QPN  QPN
	QKey QKey
}

// GRHSize is the room for a routing header at the start of every UD receive.
// The payload follows it, and a completion's Bytes includes it.
const GRHSize = 40

// RecvWR is a request for a receive queue. A message fills SGE and then More,
// whose memory belongs to the adapter until the request's completion is polled.
type RecvWR struct {
	ID   WRID
	SGE  SGE
	More []SGE
}

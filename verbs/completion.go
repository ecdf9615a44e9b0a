package verbs

import (
	"fmt"

	"github.com/ibex-rdma/ibex/cgo"
)

// Completion reports on one work request. Unless Status is [StatusSuccess],
// only ID, Status, VendorErr and QPN mean anything.
type Completion struct {
	// The layout is that of struct ibv_wc: providers write these in place.

	ID        WRID
	Status    Status
	Opcode    CompletionOpcode
	VendorErr uint32
	Bytes     uint32 // received, read, or written by the peer; undefined for a send or write
	Imm       uint32 // as the sender gave it, if Flags has CompletionHasImm
	QPN       QPN    // the local QP
	SourceQPN QPN    // of a datagram
	Flags     CompletionFlags
	PKeyIndex uint16
	SourceLID LID // of a datagram
	SL        uint8
}

// Err returns nil for a request that succeeded, and otherwise an [Error] whose
// cause is the Status.
func (c *Completion) Err() error {
	if c.Status == StatusSuccess {
		return nil
	}
	return &Error{
		Call:    "work completion",
		Subject: fmt.Sprintf("request %#x on QP %d (vendor error %#x)", c.ID, c.QPN, c.VendorErr),
		Err:     c.Status,
		Cure:    statuses[c.Status].cure,
	}
}

// CompletionFlags says which optional parts a completion has.
type CompletionFlags uint32

// The completion flags.
const (
	CompletionHasGRH CompletionFlags = cgo.IBV_WC_GRH // the datagram's first GRHSize bytes are its routing header
	CompletionHasImm CompletionFlags = cgo.IBV_WC_WITH_IMM
)

// CompletionOpcode says what completed.
type CompletionOpcode uint32

// The completion opcodes.
const (
	CompletedSend         CompletionOpcode = cgo.IBV_WC_SEND
	CompletedWrite        CompletionOpcode = cgo.IBV_WC_RDMA_WRITE
	CompletedRead         CompletionOpcode = cgo.IBV_WC_RDMA_READ
	CompletedCompareSwap  CompletionOpcode = cgo.IBV_WC_COMP_SWAP
	CompletedFetchAdd     CompletionOpcode = cgo.IBV_WC_FETCH_ADD
	CompletedRecv         CompletionOpcode = cgo.IBV_WC_RECV
	CompletedRecvWriteImm CompletionOpcode = cgo.IBV_WC_RECV_RDMA_WITH_IMM // a receive used up by a peer's OpWriteImm
)

func (o CompletionOpcode) String() string {
	return nameOf(map[CompletionOpcode]string{
		CompletedSend: "send", CompletedWrite: "write", CompletedRead: "read",
		CompletedCompareSwap: "compare and swap", CompletedFetchAdd: "fetch and add",
		CompletedRecv: "receive", CompletedRecvWriteImm: "receive of a write with immediate",
	}, "completion opcode", o)
}

// Status is the outcome of a work request. Any failure puts an RC queue pair
// in the error state. Devices differ in which status they give for one fault.
type Status uint32 //nolint:errname // Success is a Status too.

// The statuses.
//
//nolint:errname // Success is one of them.
const (
	StatusSuccess              Status = cgo.IBV_WC_SUCCESS
	StatusLocalLength          Status = cgo.IBV_WC_LOC_LEN_ERR
	StatusLocalOperation       Status = cgo.IBV_WC_LOC_QP_OP_ERR
	StatusLocalProtection      Status = cgo.IBV_WC_LOC_PROT_ERR
	StatusFlushed              Status = cgo.IBV_WC_WR_FLUSH_ERR
	StatusBadResponse          Status = cgo.IBV_WC_BAD_RESP_ERR
	StatusLocalAccess          Status = cgo.IBV_WC_LOC_ACCESS_ERR
	StatusRemoteInvalidRequest Status = cgo.IBV_WC_REM_INV_REQ_ERR
	StatusRemoteAccess         Status = cgo.IBV_WC_REM_ACCESS_ERR
	StatusRemoteOperation      Status = cgo.IBV_WC_REM_OP_ERR
	StatusRetryExceeded        Status = cgo.IBV_WC_RETRY_EXC_ERR
	StatusRNRRetryExceeded     Status = cgo.IBV_WC_RNR_RETRY_EXC_ERR
	StatusRemoteAbort          Status = cgo.IBV_WC_REM_ABORT_ERR
	StatusFatal                Status = cgo.IBV_WC_FATAL_ERR
	StatusResponseTimeout      Status = cgo.IBV_WC_RESP_TIMEOUT_ERR
	StatusGeneral              Status = cgo.IBV_WC_GENERAL_ERR
)

const seeKernelLog = "see dmesg on both hosts"

var statuses = map[Status]struct{ text, cure string }{
	StatusSuccess:              {"success", ""},
	StatusLocalLength:          {"local length error", "post receives as long as the longest message, and keep messages within the port's MaxMsgSize"},
	StatusLocalOperation:       {"local QP operation error", "check the request against the QP's limits, and that the receive was long enough"},
	StatusLocalProtection:      {"local protection error", "take each SGE from an open MR of the QP's PD, with AccessLocalWrite if it is written"},
	StatusFlushed:              {"flushed", "the QP is in the error state: look for an earlier failure"},
	StatusBadResponse:          {"bad response", seeKernelLog},
	StatusLocalAccess:          {"local access error", "the peer wrote with a key or range that this side does not allow"},
	StatusRemoteInvalidRequest: {"remote invalid request", "check the peer's QP access, receive length and MaxDestRdAtomic, and an atomic's alignment"},
	StatusRemoteAccess:         {"remote access error", "check the remote key and range, and the access of the peer's MR and QP"},
	StatusRemoteOperation:      {"remote operation error", "the peer could not complete the request: check its receive's length and key"},
	StatusRetryExceeded:        {"transport retries exceeded", "the peer does not answer: check that it is alive and ready to receive, that both GIDs have one type and IP family, and the MTU, QPN and PSN"},
	StatusRNRRetryExceeded:     {"receiver-not-ready retries exceeded", "have the peer post receives first, or raise RNRRetry"},
	StatusRemoteAbort:          {"aborted by the peer", seeKernelLog},
	StatusFatal:                {"fatal error", seeKernelLog},
	StatusResponseTimeout:      {"response timeout", seeKernelLog},
	StatusGeneral:              {"general error", seeKernelLog},
}

func (s Status) String() string {
	if known, ok := statuses[s]; ok {
		return known.text
	}
	return fmt.Sprintf("status %d", uint32(s))
}

// Error makes a Status a target for errors.Is.
func (s Status) Error() string { return s.String() }

package verbs

import (
	"cmp"
	"fmt"
	"syscall"

	"github.com/ibex-rdma/ibex/cgo"
)

// QPState is the state of a queue pair.
type QPState uint32

// The QP states.
const (
	StateReset QPState = cgo.IBV_QPS_RESET
	StateInit  QPState = cgo.IBV_QPS_INIT // receives can be posted
	StateRTR   QPState = cgo.IBV_QPS_RTR  // ready to receive
	StateRTS   QPState = cgo.IBV_QPS_RTS  // ready to send
	StateSQD   QPState = cgo.IBV_QPS_SQD  // the send queue is draining
	StateSQE   QPState = cgo.IBV_QPS_SQE  // a UD send has failed; receives go on
	StateError QPState = cgo.IBV_QPS_ERR  // every request is flushed
)

func (s QPState) String() string {
	return nameOf(map[QPState]string{
		StateReset: "RESET", StateInit: "INIT", StateRTR: "RTR", StateRTS: "RTS", StateSQD: "SQD", StateSQE: "SQE", StateError: "ERR",
	}, "state", s)
}

// PSN is a packet sequence number. Only its low 24 bits are used.
type PSN uint32

// QKey admits datagrams to a UD queue pair.
type QKey uint32

const max24Bits = 1<<24 - 1

// InitAttr binds a QP to a port.
type InitAttr struct {
	Port      PortNum
	PKeyIndex uint16
	Access    Access // RC: what the peer may do; only the remote rights count
	QKey      QKey   // UD
}

// RTRAttr connects an RC queue pair to its peer. UD ignores it.
type RTRAttr struct {
	Path    Path
	MTU     MTU // the smaller of both ports' ActiveMTU
	DestQPN QPN
	RecvPSN PSN // the peer's SendPSN
	// MaxDestRdAtomic is how many reads and atomics this side serves at once:
	// at least the peer's MaxRdAtomic. 0 means 1.
	MaxDestRdAtomic uint8
	// MinRNRTimer is the code of how long the peer waits after finding no
	// receive posted, from 1 (10 µs) to 31 (492 ms). 0 means 12 (0.64 ms).
	MinRNRTimer uint8
}

// RTSAttr sets how a QP sends. UD uses only SendPSN.
type RTSAttr struct {
	SendPSN PSN
	// Timeout is the wait for an acknowledgement: 4.096 µs times 2 to this
	// power, up to 31. 0 means 14 (67 ms).
	Timeout uint8
	// RetryCount is how often a packet is sent again after a timeout, up to 7.
	// rxe takes 7 to mean for ever.
	RetryCount uint8
	// RNRRetry is how often a send that found no receive is tried again. The
	// largest value, 7, means for ever.
	RNRRetry uint8
	// MaxRdAtomic is how many reads and atomics may be outstanding. 0 means 1.
	MaxRdAtomic uint8
}

// On the wire, zero asks for no timeout and for the longest RNR delay, and a
// depth of zero hangs the first read. An unset field should do none of these.
const (
	defaultTimeout     = 14
	defaultMinRNRTimer = 12
	defaultRdAtomic    = 1
)

// transition is one call of ibv_modify_qp.
type transition struct {
	from, to QPState // from counts only for a step towards RTS
	attr     cgo.QPAttr
	mask     int
	limits   func(*Device) []limit
	detail   string
	cures    cures
}

// ToInit moves the QP from reset to init, where receives can be posted.
func (qp *QP) ToInit(attr InitAttr) error {
	return qp.modify(transition{
		from: StateReset, to: StateInit,
		attr: cgo.QPAttr{Port: uint8(attr.Port), PKeyIndex: attr.PKeyIndex, Access: uint32(attr.Access & accessRemote), QKey: uint32(attr.QKey)},
		mask: cgo.IBV_QP_PORT | cgo.IBV_QP_PKEY_INDEX | qp.maskFor(cgo.IBV_QP_ACCESS_FLAGS, cgo.IBV_QP_QKEY),
		limits: func(d *Device) []limit {
			limits := []limit{d.portLimit(attr.Port)}
			if port, err := d.queryPort(attr.Port); err == nil { // otherwise the transition fails too
				limits = append(limits, limit{"PKeyIndex", int(attr.PKeyIndex), 0, max(int(port.PKeyTableLen)-1, 0)})
			}
			return limits
		},
		detail: fmt.Sprintf("port %d, pkey index %d", attr.Port, attr.PKeyIndex),
		cures:  cures{syscall.EINVAL: "take the pkey index from Device.PKeys"},
	})
}

// ToRTR moves the QP from init to ready-to-receive. On RoCE it resolves the
// peer's address, which can block for about a second.
func (qp *QP) ToRTR(attr RTRAttr) error {
	if qp.kind == UD {
		return qp.modify(transition{from: StateInit, to: StateRTR})
	}
	return qp.modify(transition{
		from: StateInit, to: StateRTR,
		attr: cgo.QPAttr{
			Path: attr.Path.vector(), PathMTU: uint32(attr.MTU), DestQPN: uint32(attr.DestQPN), RecvPSN: uint32(attr.RecvPSN & max24Bits),
			MaxDestRdAtomic: cmp.Or(attr.MaxDestRdAtomic, defaultRdAtomic), MinRNRTimer: cmp.Or(attr.MinRNRTimer, defaultMinRNRTimer),
		},
		mask: cgo.IBV_QP_AV | cgo.IBV_QP_PATH_MTU | cgo.IBV_QP_DEST_QPN | cgo.IBV_QP_RQ_PSN | cgo.IBV_QP_MAX_DEST_RD_ATOMIC | cgo.IBV_QP_MIN_RNR_TIMER,
		limits: func(d *Device) []limit {
			return []limit{
				d.portLimit(attr.Path.Port),
				{"the MTU's code", int(attr.MTU), int(MTU256), int(MTU4096)},
				{"DestQPN", int(attr.DestQPN), 0, max24Bits},
				{"MaxDestRdAtomic", int(attr.MaxDestRdAtomic), 0, d.attr.MaxQPRdAtom},
				{"MinRNRTimer", int(attr.MinRNRTimer), 0, 31},
			}
		},
		detail: fmt.Sprintf("%s, QP %d, MTU %s", attr.Path, attr.DestQPN, attr.MTU),
		cures:  pathCures(),
	})
}

// ToRTS moves the QP from ready-to-receive to ready-to-send. Send only once
// the peer is ready to receive: earlier packets are dropped and cost a timeout.
func (qp *QP) ToRTS(attr RTSAttr) error {
	return qp.modify(transition{
		from: StateRTR, to: StateRTS,
		attr: cgo.QPAttr{
			SendPSN: uint32(attr.SendPSN & max24Bits), Timeout: cmp.Or(attr.Timeout, defaultTimeout),
			RetryCount: attr.RetryCount, RNRRetry: attr.RNRRetry, MaxRdAtomic: cmp.Or(attr.MaxRdAtomic, defaultRdAtomic),
		},
		mask: cgo.IBV_QP_SQ_PSN | qp.maskFor(cgo.IBV_QP_TIMEOUT|cgo.IBV_QP_RETRY_CNT|cgo.IBV_QP_RNR_RETRY|cgo.IBV_QP_MAX_QP_RD_ATOMIC, 0),
		limits: func(d *Device) []limit {
			return []limit{
				{"Timeout", int(attr.Timeout), 0, 31},
				{"RetryCount", int(attr.RetryCount), 0, 7},
				{"RNRRetry", int(attr.RNRRetry), 0, 7},
				{"MaxRdAtomic", int(attr.MaxRdAtomic), 0, d.attr.MaxQPInitRdAtom},
			}
		},
		detail: fmt.Sprintf("%+v", attr),
	})
}

// ToError moves the QP to the error state. Its outstanding requests, and any
// posted later, complete with [StatusFlushed].
func (qp *QP) ToError() error { return qp.modify(transition{to: StateError}) }

// ToReset returns the QP to its first state, and discards outstanding requests.
func (qp *QP) ToReset() error { return qp.modify(transition{to: StateReset}) }

// State asks the device for the QP's state, which a failure changes unasked.
func (qp *QP) State() (state QPState, err error) {
	const call = "ibv_query_qp"
	err = qp.h.use(call, func(raw *cgo.QP) error {
		state, err = queryState(raw)
		return failed(call, qp.String(), err, nil)
	})
	return state, err
}

func queryState(raw *cgo.QP) (QPState, error) {
	var attr cgo.QPAttr
	err := raw.Query(&attr, cgo.IBV_QP_STATE)
	return QPState(attr.State), err
}

func (qp *QP) maskFor(rc, ud int) int {
	if qp.kind == UD {
		return ud
	}
	return rc
}

const callModifyQP = "ibv_modify_qp"

func (qp *QP) modify(t transition) error {
	return qp.h.use(callModifyQP, func(raw *cgo.QP) error {
		if t.limits != nil {
			if refusal := outOfRange(t.limits(qp.pd.device)); refusal != nil {
				t.detail, t.cures = refusal.String(), cures{syscall.EINVAL: refusal.cure()}
				return qp.refused(raw, t, syscall.EINVAL)
			}
		}
		if t.to == StateReset { // providers rewind the queues without their locks
			qp.setQueues(queueNotReady)
		}
		t.attr.State = uint32(t.to)
		if err := raw.Modify(&t.attr, t.mask|cgo.IBV_QP_STATE); err != nil {
			return qp.refused(raw, t, err)
		}
		if t.to == StateInit {
			qp.recv.set(queueReady)
		}
		if t.to == StateRTS {
			qp.send.set(queueReady)
		}
		return nil
	})
}

// refused describes a failed transition from the state that the QP is really in.
func (qp *QP) refused(raw *cgo.QP, t transition, cause error) error {
	from := "an unknown state"
	if state, err := queryState(raw); err == nil {
		from = state.String()
		if t.to != StateReset && t.to != StateError && state != t.from {
			t.cures = cures{syscall.EINVAL: fmt.Sprintf("the QP must be in %s: call ToInit, ToRTR and ToRTS in that order, after ToReset if it was used", t.from)}
		}
	}
	subject := fmt.Sprintf("%s on %s from %s to %s", qp, qp.pd.device.attr.Name, from, t.to)
	if t.detail != "" {
		subject += " (" + t.detail + ")"
	}
	return failed(callModifyQP, subject, cause, t.cures)
}

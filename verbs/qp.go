package verbs

import (
	"fmt"
	"math"
	"syscall"

	"github.com/ibex-rdma/ibex/cgo"
)

// QPN is the 24-bit number of a queue pair on its device.
type QPN uint32

// QPType is the service that a queue pair gives.
type QPType uint8

// The QP types.
const (
	RC QPType = iota // reliable and connected: every opcode, to one peer
	UD               // unreliable datagrams: sends of up to one MTU, to any peer
)

var qpTypes = [...]uint32{RC: cgo.IBV_QPT_RC, UD: cgo.IBV_QPT_UD}

func (t QPType) String() string { return nameOf(map[QPType]string{RC: "RC", UD: "UD"}, "QP type", t) }

// QPCaps gives the sizes of a queue pair.
type QPCaps struct {
	MaxSendWR  int
	MaxRecvWR  int // ignored with an SRQ
	MaxSendSGE int // 0 means 1
	MaxRecvSGE int // 0 means 1; ignored with an SRQ
	// MaxInline is a wish. Devices do not publish their limit, so it is halved
	// until one accepts it: see [QP.Caps] for the result.
	MaxInline int
}

// QPConfig describes a queue pair.
type QPConfig struct {
	Type      QPType
	SendCQ    *CQ
	RecvCQ    *CQ  // nil means SendCQ
	SRQ       *SRQ // nil gives the QP a receive queue of its own
	Caps      QPCaps
	SignalAll bool // as if every request had SendSignaled
}

// QP is a queue pair. It starts in the reset state; ToInit, ToRTR and ToRTS,
// in that order, make it ready.
type QP struct {
	h      handle[cgo.QP]
	pd     *PD
	kind   QPType
	number QPN
	caps   QPCaps
	shared bool // receives come from an SRQ

	send sendQueue
	recv recvQueue
}

const callCreateQP = "ibv_create_qp"

// CreateQP makes a queue pair.
func (pd *PD) CreateQP(config QPConfig) (*QP, error) {
	if config.RecvCQ == nil {
		config.RecvCQ = config.SendCQ
	}
	switch {
	case int(config.Type) >= len(qpTypes):
		return nil, invalid(callCreateQP, config.Type.String(), "use RC or UD")
	case config.SendCQ == nil:
		return nil, invalid(callCreateQP, "no completion queue", "set QPConfig.SendCQ")
	case config.SendCQ.device != pd.device || config.RecvCQ.device != pd.device:
		return nil, invalid(callCreateQP, "a CQ belongs to another Device", "create the PD and the CQs from the same one")
	case config.SRQ != nil && config.SRQ.pd != pd:
		return nil, invalid(callCreateQP, "the SRQ belongs to another PD", "create both from the same one")
	}
	parents := []*node{&pd.h.node, &config.SendCQ.h.node, &config.RecvCQ.h.node}
	if config.SRQ != nil {
		parents = append(parents, &config.SRQ.h.node)
	}
	qp := &QP{pd: pd, kind: config.Type, shared: config.SRQ != nil}
	return opened(qp, qp.h.open(lifecycle[cgo.QP]{
		call:    callCreateQP,
		parents: parents,
		queue:   true,
		create:  func() (*cgo.QP, error) { return qp.create(config) },
		destroy: func(raw *cgo.QP) error {
			qp.setQueues(queueClosed)
			return failed("ibv_destroy_qp", qp.String(), raw.Destroy(), nil)
		},
	}))
}

func (qp *QP) create(config QPConfig) (*cgo.QP, error) {
	wanted, err := config.initAttr(&qp.pd.device.attr)
	if err != nil {
		return nil, err
	}
	granted := wanted
	raw, err := qp.pd.h.raw.CreateQP(&granted)
	for err != nil && wanted.Cap.MaxInline > 0 {
		wanted.Cap.MaxInline /= 2
		granted = wanted
		raw, err = qp.pd.h.raw.CreateQP(&granted)
	}
	if err != nil {
		return nil, failed(callCreateQP, fmt.Sprintf("%s with %+v", config.Type, config.Caps), err, cures{
			syscall.EINVAL: "a device may not grant all its maxima together: ask for fewer requests or elements",
		})
	}
	qp.number = QPN(raw.Number)
	qp.caps = QPCaps{
		MaxSendWR: int(granted.Cap.MaxSendWR), MaxSendSGE: int(granted.Cap.MaxSendSGE),
		MaxRecvWR: int(granted.Cap.MaxRecvWR), MaxRecvSGE: int(granted.Cap.MaxRecvSGE),
		MaxInline: int(granted.Cap.MaxInline),
	}
	qp.send.raw, qp.send.maxSGE = raw, qp.caps.MaxSendSGE
	qp.recv.post, qp.recv.maxSGE = raw.PostRecv, qp.caps.MaxRecvSGE
	qp.setQueues(queueNotReady)
	return raw, nil
}

func (c QPConfig) initAttr(device *DeviceAttr) (cgo.QPInitAttr, error) {
	attr := cgo.QPInitAttr{Type: qpTypes[c.Type], SendCQ: c.SendCQ.h.raw, RecvCQ: c.RecvCQ.h.raw, Cap: cgo.QPCap{
		MaxSendWR: uint32(c.Caps.MaxSendWR), MaxSendSGE: uint32(max(c.Caps.MaxSendSGE, 1)), MaxInline: uint32(c.Caps.MaxInline),
	}}
	limits := []limit{
		{"MaxSendWR", c.Caps.MaxSendWR, 0, device.MaxQPWR},
		{"MaxSendSGE", c.Caps.MaxSendSGE, 0, device.MaxSGE},
		{"MaxInline", c.Caps.MaxInline, 0, math.MaxInt32},
	}
	if c.SRQ != nil {
		attr.SRQ = c.SRQ.h.raw
	} else {
		attr.Cap.MaxRecvWR, attr.Cap.MaxRecvSGE = uint32(c.Caps.MaxRecvWR), uint32(max(c.Caps.MaxRecvSGE, 1))
		limits = append(limits, limit{"MaxRecvWR", c.Caps.MaxRecvWR, 0, device.MaxQPWR}, limit{"MaxRecvSGE", c.Caps.MaxRecvSGE, 0, device.MaxSGE})
	}
	if c.SignalAll {
		attr.SignalAll = 1
	}
	return attr, checkLimits(callCreateQP, limits...)
}

func (qp *QP) setQueues(state queueState) {
	qp.send.set(state)
	qp.recv.set(state)
}

// Number returns the number by which peers and completions know the QP.
func (qp *QP) Number() QPN { return qp.number }

// Type returns the QP's type.
func (qp *QP) Type() QPType { return qp.kind }

// Caps returns the sizes granted. All but MaxInline are at least those asked for.
func (qp *QP) Caps() QPCaps { return qp.caps }

func (qp *QP) String() string { return fmt.Sprintf("%s QP %d", qp.kind, qp.number) }

// Close destroys the QP, which frees the buffers of its outstanding requests.
// Their completions may never come, even those already in a CQ: to get them
// all, call ToError and poll first.
func (qp *QP) Close() error { return qp.h.close() }

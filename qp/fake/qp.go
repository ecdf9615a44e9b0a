package fake

import (
	"math/bits"
	"slices"
	"syscall"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

// wqeBytes is the locked memory of a send queue slot.
const wqeBytes = 256

type queuePair struct {
	object

	fabric *Fabric
	device *device
	pd     *protectionDomain
	cq     *completionQueue
	number verbs.QPN
	caps   verbs.QPCaps

	state   verbs.QPState
	init    verbs.InitAttr
	rtr     verbs.RTRAttr
	rts     verbs.RTSAttr
	wasRTS  bool
	checked bool // the path to the peer has been found sound

	srq      *sharedQueue
	receives *recvQueue
	taken    []verbs.WRID // from the SRQ, and not yet flushed

	sends    fifo.Queue[work] // posted, and without an entry in the CQ yet
	started  int              // those at the front that have left
	reads    int              // the started reads that have not touched memory
	silent   int              // finished, unsignalled, and not covered by an entry
	occupied int              // slots
}

func (pd *protectionDomain) CreateQP(cq adapter.CQ, srq adapter.SRQ, caps verbs.QPCaps) (adapter.QP, error) {
	d, f := pd.device, pd.device.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if caps.MaxSendWR > d.MaxQPWR || caps.MaxRecvWR > d.MaxQPWR {
		return nil, f.breach("a QP with %+v, where the device allows %d requests", caps, d.MaxQPWR)
	}
	if d.qpsMade++; d.QPsEver > 0 && d.qpsMade > d.QPsEver {
		return nil, syscall.ENOMEM
	}
	for caps.MaxInline > d.MaxInline {
		caps.MaxInline /= 2
	}
	qp := &queuePair{fabric: f, device: d, pd: pd, cq: cq.(*completionQueue), number: verbs.QPN(f.next()), caps: caps}
	if err := qp.pin(d.host, caps.MaxSendWR*wqeBytes); err != nil {
		return nil, err
	}
	parents := []*object{&pd.object, &qp.cq.object}
	qp.receives = &recvQueue{pd: pd, size: caps.MaxRecvWR}
	if qp.srq, _ = srq.(*sharedQueue); qp.srq != nil {
		parents, qp.receives = append(parents, &qp.srq.object), &qp.srq.recvQueue
	}
	if qp.receives.cq == nil {
		qp.receives.cq = qp.cq
		qp.cq.owe(qp.receives.posted.Len())
	}
	qp.open("QP", d.host, &d.host.live.QPs, parents...)
	f.qps[qp.number] = qp
	return qp, nil
}

func (qp *queuePair) Number() verbs.QPN  { return qp.number }
func (qp *queuePair) Caps() verbs.QPCaps { return qp.caps }
func (qp *queuePair) port() *Port        { return &qp.device.Adapter.Port }

// Close flushes nothing, and deletes the QP's completions.
func (qp *queuePair) Close() error {
	return qp.destroy(func() {
		delete(qp.fabric.qps, qp.number)
		qp.state, qp.reads = verbs.StateReset, 0
		receives := qp.cq.purge(qp) + len(qp.taken)
		if qp.srq != nil {
			qp.srq.lost += receives
		} else {
			receives += qp.receives.posted.Len()
		}
		qp.cq.liable -= receives + qp.occupied
	})
}

func (qp *queuePair) State() (verbs.QPState, error) {
	qp.fabric.mu.Lock()
	defer qp.fabric.mu.Unlock()
	return qp.state, qp.usable()
}

// step makes a transition unless fault, which runs under the lock, names a broken rule.
func (qp *queuePair) step(from, to verbs.QPState, fault func() string) error {
	qp.fabric.mu.Lock()
	defer qp.fabric.mu.Unlock()
	switch {
	case qp.device.dead:
		return syscall.EIO
	case qp.closed || qp.state != from:
		return qp.fabric.breach("a QP is moved to %s when it is closed or not in %s", to, from)
	}
	if text := fault(); text != "" {
		return qp.fabric.breach("a QP is moved to %s with %s", to, text)
	}
	qp.state, qp.wasRTS = to, to == verbs.StateRTS
	return nil
}

func (qp *queuePair) ToInit(attr verbs.InitAttr) error {
	return qp.step(verbs.StateReset, verbs.StateInit, func() string {
		qp.init = attr
		if keys := qp.port().PKeys; attr.Port != 1 || int(attr.PKeyIndex) >= len(keys) || keys[attr.PKeyIndex].Partition() == 0 {
			return "a port or pkey index that is not in use"
		}
		return ""
	})
}

func (qp *queuePair) ToRTR(attr verbs.RTRAttr) error {
	return qp.step(verbs.StateInit, verbs.StateRTR, func() string {
		qp.rtr = attr
		port, path := qp.port(), attr.Path
		_, hasGID := port.gid(path.SourceGID)
		switch {
		case !path.Global && (port.LinkLayer == verbs.Ethernet || port.GRHRequired):
			return "no GRH on a port that needs one"
		case path.Global && (!hasGID || path.HopLimit < 2):
			return "a hole in the GID table, or a hop limit that no router passes"
		case attr.MTU.Bytes() == 0 || attr.MTU > port.ActiveMTU:
			return "an MTU that the port does not have"
		}
		return depthFault(attr.MaxDestRdAtomic, qp.device.MaxQPRdAtom)
	})
}

func (qp *queuePair) ToRTS(attr verbs.RTSAttr) error {
	return qp.step(verbs.StateRTR, verbs.StateRTS, func() string {
		qp.rts = attr
		if attr.RetryCount >= 7 {
			return "a retry count that never ends on rxe"
		}
		return depthFault(attr.MaxRdAtomic, qp.device.MaxQPInitRdAtom)
	})
}

func depthFault(depth uint8, most int) string {
	if bits.OnesCount8(depth) != 1 || int(depth) > most {
		return "a read depth that is over the device's, or no power of two"
	}
	return ""
}

func (qp *queuePair) ToError() error {
	qp.fabric.mu.Lock()
	defer qp.fabric.mu.Unlock()
	if qp.device.dead {
		return syscall.EIO
	}
	qp.stop()
	return qp.usable()
}

// peer returns the QP that this one's packets reach, if any.
func (qp *queuePair) peer() *queuePair {
	peer := qp.fabric.qps[qp.rtr.DestQPN]
	if peer == nil || peer.device.dead || peer.state == verbs.StateError {
		return nil
	}
	if !qp.checked && (!qp.reaches(peer) || !qp.agreesWith(peer)) {
		return nil
	}
	qp.checked = true
	return peer
}

// reaches applies the fabric's routing and partitions.
func (qp *queuePair) reaches(peer *queuePair) bool {
	here, there, path := qp.port(), peer.port(), qp.rtr.Path
	mine, theirs := here.PKeys[qp.init.PKeyIndex], there.PKeys[peer.init.PKeyIndex]
	if here.LinkLayer != there.LinkLayer || mine.Partition() != theirs.Partition() || !mine.FullMember() && !theirs.FullMember() {
		return false
	}
	if here.LinkLayer == verbs.InfiniBand && path.DestLID != there.LID {
		return false
	}
	if !path.Global {
		return !there.GRHRequired && here.GIDs[0].GID.SubnetPrefix() == there.GIDs[0].GID.SubnetPrefix()
	}
	source, _ := here.gid(path.SourceGID)
	return source.GID.Addr().Is4() == path.DestGID.Addr().Is4() &&
		slices.ContainsFunc(there.GIDs, func(e verbs.GIDEntry) bool { return e.GID == path.DestGID && e.Type == source.Type })
}

// agreesWith checks what the two ends must have settled between them.
func (qp *queuePair) agreesWith(peer *queuePair) bool {
	var fault string
	switch {
	case peer.state < verbs.StateRTR:
		fault = "is not yet ready to receive"
	case peer.rtr.DestQPN != qp.number || peer.rtr.RecvPSN != qp.rts.SendPSN:
		fault = "expects another QPN or PSN"
	case peer.rtr.MTU != qp.rtr.MTU:
		fault = "has another MTU"
	case peer.rtr.MaxDestRdAtomic < qp.rts.MaxRdAtomic:
		fault = "serves fewer reads than may be asked of it"
	default:
		return true
	}
	_ = qp.fabric.breach("a QP sends to a peer that %s", fault)
	return false
}

package verbs

import (
	"fmt"
	"syscall"

	"github.com/ibex-rdma/ibex/cgo"
)

// SRQID names a shared receive queue in events. IDs start at 1 and are not reused.
type SRQID uint64

// SRQConfig gives the sizes of a shared receive queue.
type SRQConfig struct {
	MaxWR  int // receives that can be posted at once
	MaxSGE int // elements in one; 0 means 1
}

// SRQ is a receive queue that several QPs draw on. Its receives complete on
// the CQ of the QP that used them, and not always in the order posted.
type SRQ struct {
	h       handle[cgo.SRQ]
	pd      *PD
	id      SRQID
	granted SRQConfig
	queue   recvQueue
}

// CreateSRQ makes a shared receive queue.
func (pd *PD) CreateSRQ(config SRQConfig) (*SRQ, error) {
	const call = "ibv_create_srq"
	srq := &SRQ{pd: pd, id: SRQID(lastID.Add(1))}
	return opened(srq, srq.h.open(lifecycle[cgo.SRQ]{
		call:    call,
		parents: []*node{&pd.h.node},
		queue:   true,
		create:  func() (*cgo.SRQ, error) { return srq.create(call, config) },
		destroy: func(raw *cgo.SRQ) error {
			srq.queue.set(queueClosed)
			return failed("ibv_destroy_srq", "", raw.Destroy(), nil)
		},
	}))
}

func (srq *SRQ) create(call string, config SRQConfig) (*cgo.SRQ, error) {
	device := &srq.pd.device.attr
	if device.MaxSRQ == 0 {
		return nil, &Error{Call: call, Subject: device.Name, Err: syscall.EOPNOTSUPP, Cure: "give each QP a receive queue of its own"}
	}
	err := checkLimits(call, limit{"MaxWR", config.MaxWR, 1, device.MaxSRQWR}, limit{"MaxSGE", config.MaxSGE, 0, device.MaxSRQSGE})
	if err != nil {
		return nil, err
	}
	init := cgo.SRQInitAttr{Tag: uintptr(srq.id), Attr: cgo.SRQAttr{MaxWR: uint32(config.MaxWR), MaxSGE: uint32(max(config.MaxSGE, 1))}}
	raw, err := srq.pd.h.raw.CreateSRQ(&init)
	if err != nil {
		return nil, failed(call, fmt.Sprintf("%+v", config), err, nil)
	}
	srq.granted = SRQConfig{MaxWR: int(init.Attr.MaxWR), MaxSGE: int(init.Attr.MaxSGE)}
	srq.queue.post, srq.queue.maxSGE = raw.PostRecv, srq.granted.MaxSGE
	srq.queue.set(queueReady)
	return raw, nil
}

// ID returns the name that the queue has in events.
func (srq *SRQ) ID() SRQID { return srq.id }

// Caps returns the sizes granted, which may exceed those asked for.
func (srq *SRQ) Caps() SRQConfig { return srq.granted }

// PostRecv is like [QP.PostRecv].
func (srq *SRQ) PostRecv(requests []RecvWR) (int, error) {
	return srq.queue.postChain("ibv_post_srq_recv", requests)
}

// SetLimit asks for one [EventSRQLimitReached], when fewer than low receives
// remain posted.
func (srq *SRQ) SetLimit(low int) error {
	const call = "ibv_modify_srq"
	return srq.h.use(call, func(raw *cgo.SRQ) error {
		if err := checkLimits(call, limit{"the limit", low, 0, srq.granted.MaxWR}); err != nil {
			return err
		}
		return failed(call, fmt.Sprintf("limit %d", low), raw.Modify(&cgo.SRQAttr{Limit: uint32(low)}, cgo.IBV_SRQ_LIMIT), nil)
	})
}

// Close closes the QPs that use the queue, and then the queue. Receives that
// are still posted never complete.
func (srq *SRQ) Close() error { return srq.h.close() }

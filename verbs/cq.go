package verbs

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/ibex-rdma/ibex/cgo"
)

// CQID names a completion queue in events. IDs start at 1 and are not reused.
type CQID uint64

// lastID is the latest CQID or SRQID.
var lastID atomic.Uint64

// CQConfig describes a completion queue.
type CQConfig struct {
	// Size is the least number of entries. An overrun destroys the queue, and
	// failed requests complete even if unsignalled, so allow for every request
	// that can be outstanding.
	Size int
	// Channel, if not nil, gets the events that Arm asks for.
	Channel *CompChannel
	// Vector picks the interrupt for them, below the device's CompVectors.
	Vector int
}

// CQ is a completion queue.
type CQ struct {
	h       handle[cgo.CQ]
	device  *Device
	channel *CompChannel
	id      CQID
	size    int

	waiter turn
	// onClose calls a function when the queue closes, like context.AfterFunc.
	onClose func(func()) (stop func() bool)
}

// CreateCQ makes a completion queue.
func (d *Device) CreateCQ(config CQConfig) (*CQ, error) {
	const call = "ibv_create_cq"
	parents := []*node{&d.h.node}
	if config.Channel != nil {
		if config.Channel.device != d {
			return nil, invalid(call, "the channel belongs to another Device", "create both from the same one")
		}
		parents = append(parents, &config.Channel.h.node)
	}
	life, end := context.WithCancel(context.Background())
	cq := &CQ{
		device: d, channel: config.Channel, id: CQID(lastID.Add(1)), waiter: newTurn(),
		onClose: func(f func()) func() bool { return context.AfterFunc(life, f) },
	}
	return opened(cq, cq.h.open(lifecycle[cgo.CQ]{
		call:    call,
		parents: parents,
		create:  func() (*cgo.CQ, error) { return cq.create(call, config) },
		destroy: func(raw *cgo.CQ) error {
			end()
			return failed("ibv_destroy_cq", "", raw.Destroy(), nil)
		},
	}))
}

func (cq *CQ) create(call string, config CQConfig) (*cgo.CQ, error) {
	attr := &cq.device.attr
	err := checkLimits(call, limit{"Size", config.Size, 1, attr.MaxCQE}, limit{"Vector", config.Vector, 0, max(attr.CompVectors-1, 0)})
	if err != nil {
		return nil, err
	}
	var channel *cgo.CompChannel
	if cq.channel != nil {
		channel = cq.channel.h.raw
	}
	raw, err := cq.device.h.raw.CreateCQ(config.Size, uintptr(cq.id), channel, config.Vector)
	if err != nil {
		return nil, failed(call, fmt.Sprintf("%d entries", config.Size), err, nil)
	}
	cq.size = int(raw.Size)
	return raw, nil
}

// ID returns the name that the queue has in events.
func (cq *CQ) ID() CQID { return cq.id }

// Size returns the number of entries granted.
func (cq *CQ) Size() int { return cq.size }

// Poll moves completions into the slice, oldest first, and says how many. It
// never blocks. A request that failed is no error here: see [Completion.Err].
func (cq *CQ) Poll(completions []Completion) (count int, err error) {
	const call = "ibv_poll_cq"
	raw := unsafe.Slice((*cgo.WC)(unsafe.Pointer(unsafe.SliceData(completions))), len(completions))
	cq.h.mu.Lock()
	if cq.h.raw == nil {
		cq.h.mu.Unlock()
		return 0, closed(call)
	}
	if len(raw) > 0 {
		count, err = cq.h.raw.Poll(raw)
	}
	cq.h.mu.Unlock() // not deferred, which would add a call to every poll
	if err != nil {
		return 0, failed(call, "", err, nil)
	}
	for i := range count {
		completions[i].Imm = binary.BigEndian.Uint32(raw[i].Imm[:])
	}
	return count, nil
}

// Arm asks for one event on the queue's channel when the next completion is
// added. Completions that are there already raise none, so poll until the queue
// is empty after arming and before sleeping.
func (cq *CQ) Arm() error { return cq.arm(false) }

// ArmSolicited is like Arm, but only a failure, or the receive of a message
// sent with [SendSolicited], raises the event.
func (cq *CQ) ArmSolicited() error { return cq.arm(true) }

func (cq *CQ) arm(solicitedOnly bool) error {
	const call = "ibv_req_notify_cq"
	return cq.h.use(call, func(raw *cgo.CQ) error {
		if cq.channel == nil {
			return invalid(call, "the CQ has no completion channel", "set CQConfig.Channel")
		}
		// mlx5 counts events without a lock, and reads that count to arm.
		cq.channel.h.mu.Lock()
		defer cq.channel.h.mu.Unlock()
		return failed(call, "", raw.Arm(solicitedOnly), nil)
	})
}

// Wait is like Poll, but sleeps until there is at least one completion, the
// context ends or the queue is closed. It takes the events of the queue's
// channel, which therefore must serve no other queue and no other reader.
func (cq *CQ) Wait(ctx context.Context, completions []Completion) (int, error) {
	const call = "CQ.Wait"
	if count, err := cq.Poll(completions); count > 0 || err != nil || len(completions) == 0 {
		return count, err
	}
	if cq.channel == nil || cq.channel.h.childCount() > 1 {
		return 0, invalid(call, "the CQ has no channel to itself", "give it one in CQConfig.Channel, or use Arm and CompChannel.WaitEvent")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer cq.onClose(func() { cancel(ErrClosed) })()

	// One event may stand for many completions, so a second sleeper could miss its own.
	if err := cq.waiter.take(ctx); err != nil {
		return 0, failed(call, "", err, nil)
	}
	defer cq.waiter.release()
	for {
		if err := cq.Arm(); err != nil {
			return 0, err
		}
		if count, err := cq.Poll(completions); count > 0 || err != nil {
			return count, err
		}
		if _, err := cq.channel.WaitEvent(ctx); err != nil {
			return 0, err
		}
		if count, err := cq.Poll(completions); count > 0 || err != nil {
			return count, err
		}
	}
}

// Close closes the QPs that complete on the queue, and then the queue.
func (cq *CQ) Close() error { return cq.h.close() }

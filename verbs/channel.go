package verbs

import (
	"context"
	"errors"

	"github.com/ibex-rdma/ibex/cgo"
)

// CompChannel is a completion channel: it tells which armed CQs have news.
// An event may come although its CQ is empty by then.
type CompChannel struct {
	h      handle[cgo.CompChannel]
	device *Device
	events eventFD
	taken  cgo.CQEvent // work space, under h.mu
}

// CreateCompChannel makes a completion channel.
func (d *Device) CreateCompChannel() (*CompChannel, error) {
	const call = "ibv_create_comp_channel"
	ch := &CompChannel{device: d}
	return opened(ch, ch.h.open(lifecycle[cgo.CompChannel]{
		call:    call,
		parents: []*node{&d.h.node},
		create: func() (*cgo.CompChannel, error) {
			raw, err := d.h.raw.CreateCompChannel()
			if err != nil {
				return nil, failed(call, d.attr.Name, err, nil)
			}
			if err := ch.events.init(int(raw.FD)); err != nil {
				return nil, errors.Join(err, raw.Destroy())
			}
			return raw, nil
		},
		destroy: func(raw *cgo.CompChannel) error {
			ch.events.close()
			return failed("ibv_destroy_comp_channel", "", raw.Destroy(), nil)
		},
	}))
}

// FD returns a descriptor that is readable while TryEvent has an event, for a
// caller's own epoll, or -1 once closed. The caller must not read or close it.
// EPOLLERR on it means that the device is gone.
func (ch *CompChannel) FD() int { return ch.events.descriptor() }

const callGetCQEvent = "ibv_get_cq_event"

// TryEvent takes and acknowledges an event if there is one, and says which CQ
// raised it. That CQ is no longer armed. It never blocks.
func (ch *CompChannel) TryEvent() (id CQID, ok bool, err error) {
	err = ch.h.use(callGetCQEvent, func(raw *cgo.CompChannel) error {
		tag, err := raw.TakeEvent(&ch.taken)
		id, ok = CQID(tag), err == nil
		return unlessEmpty(callGetCQEvent, err)
	})
	return id, ok, err
}

// WaitEvent is like TryEvent, but sleeps in Go's netpoller until there is an
// event, the context ends or the channel is closed.
func (ch *CompChannel) WaitEvent(ctx context.Context) (CQID, error) {
	return awaitEvent(ctx, callGetCQEvent, &ch.events, ch.TryEvent)
}

// Close closes the CQs that use the channel, and then the channel.
func (ch *CompChannel) Close() error { return ch.h.close() }

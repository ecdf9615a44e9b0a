package qp

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/qp/internal/regcache"
	"github.com/ibex-rdma/ibex/verbs"
)

// domain is a device that the link has connections or exposed memory on.
type domain struct {
	link *rcLink
	name string
	id   domainID
	attr verbs.DeviceAttr
	tuning

	device adapter.Device
	pd     guardedPD
	cache  *regcache.Cache
	// scratch is the source and target of probes, and of the reads that confirm
	// writes. Its bytes mean nothing.
	scratch buffer
	held    holdings

	regions []*region // released, for reuse
	bounces [][]byte  // free
	hubs    int
	exposed int
	dead    bool // after a fatal event, new connections open the device again
}

func openDomain(l *rcLink, name string) (*domain, error) {
	d := &domain{link: l, name: name, id: domainID(rand.Uint64())}
	if err := d.open(); err != nil {
		return nil, errors.Join(err, d.held.free())
	}
	return d, nil
}

func (d *domain) open() (err error) {
	l := d.link
	if d.device, err = l.System.Open(d.name); err != nil {
		return err
	}
	d.held.add(d.device.Close)
	d.attr = d.device.Attr()
	d.tuning = tuningFor(d.attr)
	if d.pd.PD, err = d.device.AllocPD(); err != nil {
		return err
	}
	d.held.add(d.pd.Close)
	scratch, err := d.held.buffers(d, 1, verbs.MTU4096.Bytes(), verbs.AccessLocalWrite|l.remote(verbs.AccessRemoteRead|verbs.AccessRemoteWrite))
	if err != nil {
		return err
	}
	d.scratch = scratch[0]

	d.cache = regcache.New(regcache.Config{
		PD: &d.pd, Budget: l.System.Memlock(), Limit: l.RegistrationCache, Lock: l.host, Logger: l.Logger,
	})
	for _, m := range l.adopted {
		d.cache.Adopt(m.Bytes)
	}
	ctx, stop := context.WithCancel(context.Background())
	l.watchers.Go(func() { d.watch(ctx) })
	d.held.add(func() error {
		stop()
		d.cache.Close()
		return nil
	})
	return nil
}

func (d *domain) closeIfUnused() error {
	if d.hubs > 0 || d.exposed > 0 {
		return nil
	}
	l := d.link
	l.domains = slices.DeleteFunc(l.domains, func(other *domain) bool { return other == d })
	l.ports.invalidate() // no event will say that this device's ports have changed
	return d.held.free()
}

// watch reads the device's events, so that Poll need not ask for them.
func (d *domain) watch(ctx context.Context) {
	for {
		event, err := d.device.WaitAsyncEvent(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil { // the descriptor fails when the device is removed
			event = verbs.AsyncEvent{Type: verbs.EventDeviceFatal}
		}
		d.link.locked(func() { d.handle(event) })
		if event.Type == verbs.EventDeviceFatal {
			return
		}
	}
}

func (d *domain) handle(event verbs.AsyncEvent) {
	l := d.link
	l.Logger.Debug("RDMA event", "device", d.attr.Name, "event", event)
	if event.Type == verbs.EventDeviceFatal {
		d.dead = true
	}
	// A port that is down may be back before the retries run out.
	if d.dead || event.Port != 0 {
		l.ports.invalidate()
	}
	cause := fmt.Errorf("%s: %s", d.attr.Name, event)
	for _, h := range l.hubs {
		if h.domain != d {
			continue
		}
		switch c := h.byQPN[event.QPN]; event.Type {
		case verbs.EventDeviceFatal:
			h.fail(cause)
		case verbs.EventCQError:
			if event.CQ == h.cq.ID() {
				h.fail(cause)
			}
		case verbs.EventSRQError:
			if h.srq != nil && event.SRQ == h.srq.ID() {
				h.fail(cause)
			}
		case verbs.EventQPFatal, verbs.EventQPRequestError, verbs.EventQPAccessError:
			if c.isStopped() {
				c.fail(cause)
			}
		case verbs.EventLastWQEReached:
			if c.isStopped() {
				c.leftSRQ()
			}
		}
	}
}

// isStopped reports whether c exists and its QP is in the error state. An event
// that says otherwise was about an earlier QP with the same number.
func (c *conn) isStopped() bool {
	if c == nil {
		return false
	}
	state, err := c.qp.State()
	return err != nil || state == verbs.StateError
}

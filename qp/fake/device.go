package fake

import (
	"context"
	"slices"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

// object is what every verbs object has: a place in the host's counts, and
// parents that must outlive it.
type object struct {
	what     string
	owner    *Host
	count    *int
	parents  []*object
	children int
	bytes    int // pinned
	closed   bool
}

func (o *object) open(what string, owner *Host, count *int, parents ...*object) {
	o.what, o.owner, o.count, o.parents = what, owner, count, parents
	*count++
	for _, parent := range parents {
		parent.children++
	}
}

// pin charges the object's memory to its host. It precedes open.
func (o *object) pin(owner *Host, bytes int) error {
	o.bytes = bytes
	return owner.pin(bytes)
}

// usable is the check at the start of every call.
func (o *object) usable() error {
	if o.closed {
		return o.owner.fabric.breach("use of a closed %s", o.what)
	}
	return nil
}

// destroy takes the lock and closes the object, and calls then if it could.
func (o *object) destroy(then func()) error {
	f := o.owner.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := o.usable(); err != nil {
		return err
	}
	if o.children > 0 {
		return f.breach("a %s is closed while still in use", o.what)
	}
	o.closed = true
	*o.count--
	o.owner.pinned -= o.bytes
	for _, parent := range o.parents {
		parent.children--
	}
	then()
	return nil
}

// device is an open context.
type device struct {
	object
	*Adapter

	fabric *Fabric
	events fifo.Queue[verbs.AsyncEvent]
	bell   chan struct{}
	dead   bool
}

func (d *device) Attr() verbs.DeviceAttr { return d.DeviceAttr }

func (d *device) Port(verbs.PortNum) (verbs.PortAttr, error)   { return d.Adapter.Port.PortAttr, nil }
func (d *device) GIDs(verbs.PortNum) ([]verbs.GIDEntry, error) { return d.Adapter.Port.GIDs, nil }
func (d *device) PKeys(verbs.PortNum) ([]verbs.PKey, error)    { return d.Adapter.Port.PKeys, nil }

func (d *device) Close() error {
	return d.destroy(func() {
		d.contexts = slices.DeleteFunc(d.contexts, func(other *device) bool { return other == d })
	})
}

func (d *device) raise(event verbs.AsyncEvent) {
	d.events.Push(event)
	select {
	case d.bell <- struct{}{}:
	default:
	}
}

func (d *device) WaitAsyncEvent(ctx context.Context) (verbs.AsyncEvent, error) {
	for {
		if event, ok := d.takeEvent(); ok {
			return event, nil
		}
		select {
		case <-d.bell:
		case <-ctx.Done():
			return verbs.AsyncEvent{}, ctx.Err()
		}
	}
}

// takeEvent lets a failed QP hold on to a shared receive for as long as the
// contract allows: until its last event is read.
func (d *device) takeEvent() (verbs.AsyncEvent, bool) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	if d.events.Len() == 0 {
		return verbs.AsyncEvent{}, false
	}
	event := d.events.Pop()
	if qp := d.fabric.qps[event.QPN]; qp != nil && event.Type == verbs.EventLastWQEReached {
		qp.flushTaken()
	}
	return event, true
}

func (d *device) AllocPD() (adapter.PD, error) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	if err := d.usable(); err != nil {
		return nil, err
	}
	pd := &protectionDomain{device: d, regions: map[uint32]*memoryRegion{}}
	pd.open("PD", d.host, &d.host.live.PDs, &d.object)
	return pd, nil
}

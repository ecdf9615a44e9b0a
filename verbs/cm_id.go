package verbs

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/ibex-rdma/ibex/cgo"
)

// ErrNoCM means that librdmacm could not be loaded, or has no kernel support.
var ErrNoCM = errors.New("the RDMA connection manager is unavailable")

// cmID is what listeners and connections share: an rdma_cm_id with an event
// channel to itself, so that waiting for one never takes another's events.
type cmID struct {
	h       handle[cgo.CMID]
	channel *cgo.CMChannel // lives as long as h.raw
	events  eventFD

	// Set before the owner is handed out.
	device string
	port   PortNum
}

func loadCM() error {
	if _, err := Devices(); err != nil {
		return err
	}
	if err := cgo.LoadCM(); err != nil {
		return &Error{Call: "dlopen", Err: fmt.Errorf("%w: %w", ErrNoCM, err), Cure: "install librdmacm (on Debian: librdmacm1)"}
	}
	return nil
}

// open makes the channel, and has attach put an ID on it.
func (c *cmID) open(call string, attach func(*cgo.CMChannel) (*cgo.CMID, error)) error {
	release := func() {
		c.events.close()
		c.channel.Destroy()
	}
	return c.h.open(lifecycle[cgo.CMID]{
		call:    call,
		parents: []*node{&process},
		create: func() (raw *cgo.CMID, err error) {
			if c.channel, err = cgo.CreateCMChannel(); err != nil {
				return nil, &Error{
					Call: "rdma_create_event_channel", Err: fmt.Errorf("%w: %w", ErrNoCM, err),
					Cure: "load rdma_ucm, and give this user read and write access to /dev/infiniband/rdma_cm",
				}
			}
			if err = c.events.init(int(c.channel.FD)); err == nil {
				raw, err = attach(c.channel)
				err = failed(call, "", err, nil)
			}
			if err != nil {
				release()
			}
			return raw, err
		},
		destroy: func(raw *cgo.CMID) error {
			if err := raw.Destroy(); err != nil {
				return failed("rdma_destroy_id", "", err, nil)
			}
			release()
			return nil
		},
	})
}

// create makes a new ID, for use with the given address.
func (c *cmID) create(address netip.AddrPort) error {
	const call = "rdma_create_id"
	if !address.IsValid() || address.Addr().Zone() != "" {
		return invalid(call, fmt.Sprintf("address %q", address), "give an IP address that needs no zone")
	}
	if err := loadCM(); err != nil {
		return err
	}
	return c.open(call, (*cgo.CMChannel).CreateID)
}

// locate notes the device that an address has tied the ID to, if any.
func (c *cmID) locate(raw *cgo.CMID) {
	if device := raw.Device(); device != nil {
		c.device, c.port = deviceName(device), PortNum(raw.Port)
	}
}

const cmAddressCure = "use the IP address of an RDMA interface; on RoCE, 127.0.0.1 is not one"

func cmCures() cures {
	return cures{
		syscall.ENODEV: cmAddressCure, syscall.EADDRNOTAVAIL: cmAddressCure, syscall.ENETUNREACH: cmAddressCure,
		syscall.EHOSTUNREACH: cmAddressCure, syscall.ETIMEDOUT: "check addresses and routes with ping",
		syscall.EADDRINUSE:   "choose another port",
		syscall.ECONNREFUSED: "nothing listens there, or the listener rejected the request",
	}
}

// do makes one call on the ID.
func (c *cmID) do(call, subject string, verb func(*cgo.CMID) error) error {
	return c.h.use(call, func(raw *cgo.CMID) error { return failed(call, subject, verb(raw), cmCures()) })
}

// await sleeps until take accepts an event, or one reports a failure. It calls
// take while the ID cannot be closed.
func (c *cmID) await(ctx context.Context, call, subject string, take func(cgo.CMEvent) (bool, error)) (cgo.CMEvent, error) {
	return awaitEvent(ctx, call, &c.events, func() (event cgo.CMEvent, ok bool, err error) {
		err = c.h.use(call, func(*cgo.CMID) error {
			if event, err = c.channel.TakeEvent(); err != nil {
				return unlessEmpty(call, err)
			}
			if ok, err = take(event); ok || err != nil {
				return err
			}
			return failed(call, subject, cmFailure(event), cmCures())
		})
		return event, ok, err
	})
}

// expect sleeps until an event of the given kind.
func (c *cmID) expect(ctx context.Context, call, subject string, kind uint32) (cgo.CMEvent, error) {
	return c.await(ctx, call, subject, func(event cgo.CMEvent) (bool, error) { return event.Kind == kind, nil })
}

// cmFailure returns nil for an event that is no failure.
func cmFailure(event cgo.CMEvent) error {
	switch event.Kind {
	case cgo.RDMA_CM_EVENT_REJECTED:
		return fmt.Errorf("%w (reason %d)", syscall.ECONNREFUSED, event.Status)
	case cgo.RDMA_CM_EVENT_DISCONNECTED:
		return syscall.ECONNRESET
	case cgo.RDMA_CM_EVENT_DEVICE_REMOVAL:
		return syscall.EIO
	case cgo.RDMA_CM_EVENT_ADDR_ERROR, cgo.RDMA_CM_EVENT_ROUTE_ERROR, cgo.RDMA_CM_EVENT_CONNECT_ERROR, cgo.RDMA_CM_EVENT_UNREACHABLE:
		if event.Status < 0 {
			return syscall.Errno(-event.Status)
		}
		return syscall.EHOSTUNREACH
	}
	return nil
}

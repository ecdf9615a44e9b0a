package verbs

import (
	"context"
	"errors"
	"net/netip"

	"github.com/ibex-rdma/ibex/cgo"
)

// CMListener takes connection requests from the RDMA connection manager.
type CMListener struct {
	id      cmID
	address netip.AddrPort
}

// ListenCM listens on the address of an RDMA interface, or on all of them for
// the unspecified address. Port 0 picks a free port. The ports are not TCP's.
func ListenCM(address netip.AddrPort) (*CMListener, error) {
	l := &CMListener{}
	if err := l.id.create(address); err != nil {
		return nil, err
	}
	err := l.id.do("rdma_listen", address.String(), func(raw *cgo.CMID) error {
		if err := raw.Bind(address); err != nil {
			return err
		}
		l.id.locate(raw)
		l.address = netip.AddrPortFrom(address.Addr(), raw.SourcePort())
		return raw.Listen()
	})
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Addr returns the address, with the port that was picked.
func (l *CMListener) Addr() netip.AddrPort { return l.address }

// Device returns the device and port that have the listener's address. The name
// is empty for an unspecified or loopback address.
func (l *CMListener) Device() (string, PortNum) { return l.id.device, l.id.port }

// Next sleeps until a peer asks to connect. The caller must Accept or Close the
// request, which does not depend on the listener.
func (l *CMListener) Next(ctx context.Context) (*CMConn, error) {
	c := &CMConn{stage: cmRequested, subject: "a request at " + l.address.String()}
	_, err := l.id.await(ctx, "rdma_get_cm_event", l.address.String(), func(event cgo.CMEvent) (bool, error) {
		if event.Kind != cgo.RDMA_CM_EVENT_CONNECT_REQUEST {
			return false, nil
		}
		c.peer = event
		c.id.locate(event.ID)
		err := c.id.open("rdma_migrate_id", func(own *cgo.CMChannel) (*cgo.CMID, error) { return event.ID, event.ID.Migrate(own) })
		if err != nil {
			return false, errors.Join(err, event.ID.Destroy())
		}
		return true, nil
	})
	return opened(c, err)
}

// Close stops listening, and rejects the requests that Next has not returned.
func (l *CMListener) Close() error { return l.id.h.close() }

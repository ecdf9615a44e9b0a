package verbs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/ibex-rdma/ibex/cgo"
)

// The private data that InfiniBand's request and reply have room for.
const (
	MaxConnectData = 56
	MaxAcceptData  = 196
)

const cmResolveTimeout = 5 * time.Second

// CMParams sets up a connection. Zeros mean what they do in [RTRAttr] and [RTSAttr].
type CMParams struct {
	// Data reaches the peer's PeerData: up to [MaxConnectData] or [MaxAcceptData] bytes.
	Data []byte
	// The read depths are lowered to what the peer offers.
	MaxRdAtomic, MaxDestRdAtomic uint8
	// Timeout, unless 0, replaces the one that comes with the route.
	Timeout uint8
	// RetryCount is chosen by the end that connects, for both.
	RetryCount uint8
	// RNRRetry is how often the peer tries again on finding no receive here.
	RNRRetry uint8
}

type cmStage uint8

const (
	cmResolved  cmStage = iota // may Connect
	cmRequested                // may Accept
	cmAttempted                // has called either
	cmConnected
	cmDisconnected
)

// CMConn is one end of a connection through the RDMA connection manager. It
// carries no data: it connects an RC queue pair that the caller makes on the
// device named by [CMConn.Device], and still owns afterwards.
type CMConn struct {
	id      cmID
	subject string

	// Guarded by id.h.mu.
	stage cmStage
	peer  cgo.CMEvent // its request or reply
}

// ResolveCM finds the device and the route that lead to a listener's address.
// The type of service is the traffic class on RoCE v2.
func ResolveCM(ctx context.Context, address netip.AddrPort, typeOfService uint8) (*CMConn, error) {
	c := &CMConn{subject: address.String()}
	if err := c.id.create(address); err != nil {
		return nil, err
	}
	err := c.step(ctx, "rdma_resolve_addr", cgo.RDMA_CM_EVENT_ADDR_RESOLVED, func(raw *cgo.CMID) error {
		if typeOfService != 0 { // otherwise the administrator's default stands
			if err := raw.SetTOS(typeOfService); err != nil {
				return err
			}
		}
		return raw.ResolveAddr(address, cmResolveTimeout)
	})
	if err == nil {
		err = c.step(ctx, "rdma_resolve_route", cgo.RDMA_CM_EVENT_ROUTE_RESOLVED, func(raw *cgo.CMID) error {
			c.id.locate(raw)
			return raw.ResolveRoute(cmResolveTimeout)
		})
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// step makes a call and awaits the event that ends it.
func (c *CMConn) step(ctx context.Context, call string, end uint32, verb func(*cgo.CMID) error) error {
	if err := c.id.do(call, c.subject, verb); err != nil {
		return err
	}
	_, err := c.id.expect(ctx, call, c.subject, end)
	return err
}

// Device returns the local device and port that the connection goes through.
func (c *CMConn) Device() (string, PortNum) { return c.id.device, c.id.port }

// PeerData returns the Data of the peer's request or, after Connect, of its
// reply. The transport pads it with zeros.
func (c *CMConn) PeerData() []byte {
	c.id.h.mu.Lock()
	defer c.id.h.mu.Unlock()
	return bytes.Clone(c.peer.Data)
}

// InitQP takes the place of [QP.ToInit]. Post receives between it and Connect
// or Accept, since the peer may send as soon as it is connected.
func (c *CMConn) InitQP(qp *QP, access Access) error {
	if err := c.suits("rdma_init_qp_attr", qp); err != nil {
		return err
	}
	t, err := c.transition(StateReset, StateInit)
	if err != nil {
		return err
	}
	return qp.ToInit(InitAttr{Port: c.id.port, PKeyIndex: t.attr.PKeyIndex, Access: access})
}

func (c *CMConn) suits(call string, qp *QP) error {
	if qp.pd.device.attr.Transport != TransportIB {
		return failed(call, "an iWARP device", syscall.EOPNOTSUPP, cures{syscall.EOPNOTSUPP: "use InfiniBand or RoCE"})
	}
	if qp.kind != RC || qp.pd.device.Name() != c.id.device {
		return invalid(call, fmt.Sprintf("%s on %s", qp, qp.pd.device.Name()), "the route needs an RC queue pair on "+c.id.device)
	}
	return nil
}

// transition asks the connection manager how to take a QP to a state.
func (c *CMConn) transition(from, to QPState) (transition, error) {
	t := transition{from: from, to: to, attr: cgo.QPAttr{State: uint32(to)}, detail: c.subject}
	err := c.id.do("rdma_init_qp_attr", c.subject, func(raw *cgo.CMID) (err error) {
		t.mask, err = raw.QPAttr(&t.attr)
		return err
	})
	return t, err
}

// begin checks the arguments of the one Connect or Accept that a CMConn allows.
func (c *CMConn) begin(call string, stage cmStage, qp *QP, params CMParams, maxData int) (offer cgo.CMParams, err error) {
	device := &qp.pd.device.attr
	if err := cmp.Or(c.suits(call, qp), checkLimits(call,
		limit{"the length of Data", len(params.Data), 0, maxData}, limit{"Timeout", int(params.Timeout), 0, 31},
		limit{"RetryCount", int(params.RetryCount), 0, 7}, limit{"RNRRetry", int(params.RNRRetry), 0, 7},
		limit{"MaxRdAtomic", int(params.MaxRdAtomic), 0, device.MaxQPInitRdAtom},
		limit{"MaxDestRdAtomic", int(params.MaxDestRdAtomic), 0, device.MaxQPRdAtom},
	)); err != nil {
		return offer, err
	}
	offer = cgo.CMParams{
		QPN: uint32(qp.Number()), SRQ: qp.shared, RetryCount: params.RetryCount, RNRRetry: params.RNRRetry,
		InitiatorDepth: cmp.Or(params.MaxRdAtomic, defaultRdAtomic), ResponderResources: cmp.Or(params.MaxDestRdAtomic, defaultRdAtomic),
	}
	err = c.id.h.use(call, func(*cgo.CMID) error {
		if c.stage != stage {
			return invalid(call, c.subject, "call Connect once after ResolveCM, or Accept once after CMListener.Next")
		}
		c.stage = cmAttempted
		if stage == cmRequested {
			lowerDepths(&offer, c.peer)
		}
		return nil
	})
	return offer, err
}

func lowerDepths(offer *cgo.CMParams, peer cgo.CMEvent) {
	offer.InitiatorDepth = min(offer.InitiatorDepth, peer.InitiatorDepth)
	offer.ResponderResources = min(offer.ResponderResources, peer.ResponderResources)
}

// ready takes the QP from init to ready-to-send.
func (c *CMConn) ready(qp *QP, agreed cgo.CMParams, timeout uint8) error {
	for _, step := range [][2]QPState{{StateInit, StateRTR}, {StateRTR, StateRTS}} {
		t, err := c.transition(step[0], step[1])
		if err != nil {
			return err
		}
		// Each step's mask picks its own from these. The manager's RNR delay is 655 ms.
		t.attr.MaxDestRdAtomic, t.attr.MaxRdAtomic = agreed.ResponderResources, agreed.InitiatorDepth
		t.attr.MinRNRTimer, t.attr.Timeout = defaultMinRNRTimer, cmp.Or(timeout, t.attr.Timeout)
		if err := qp.modify(t); err != nil {
			return err
		}
	}
	return nil
}

// Connect asks the listener for a connection, and leaves qp ready to send. A
// rejection is ECONNREFUSED. After any failure, close the CMConn.
func (c *CMConn) Connect(ctx context.Context, qp *QP, params CMParams) error {
	const call = "rdma_connect"
	offer, err := c.begin(call, cmResolved, qp, params, MaxConnectData)
	if err != nil {
		return err
	}
	if err := c.id.do(call, c.subject, func(raw *cgo.CMID) error { return raw.Connect(offer, params.Data) }); err != nil {
		return err
	}
	reply, err := c.id.expect(ctx, call, c.subject, cgo.RDMA_CM_EVENT_CONNECT_RESPONSE)
	if err != nil {
		return err
	}
	lowerDepths(&offer, reply)
	if err := c.ready(qp, offer, params.Timeout); err != nil {
		return err
	}
	return c.id.do("rdma_establish", c.subject, func(raw *cgo.CMID) error {
		c.peer, c.stage = reply, cmConnected
		return raw.Establish()
	})
}

// Accept grants a request, and returns when qp and the peer are ready to send.
// After any failure, close the CMConn.
func (c *CMConn) Accept(ctx context.Context, qp *QP, params CMParams) error {
	const call = "rdma_accept"
	offer, err := c.begin(call, cmRequested, qp, params, MaxAcceptData)
	if err != nil {
		return err
	}
	if err := c.ready(qp, offer, params.Timeout); err != nil {
		return err
	}
	err = c.step(ctx, call, cgo.RDMA_CM_EVENT_ESTABLISHED, func(raw *cgo.CMID) error { return raw.Accept(offer, params.Data) })
	if err != nil {
		return err
	}
	return c.id.do(call, c.subject, func(*cgo.CMID) error {
		c.stage = cmConnected
		return nil
	})
}

// WaitDisconnect sleeps until the peer has disconnected, closed or exited. The
// QP is left as it is: [QP.ToError] flushes it. One goroutine may wait at a time.
func (c *CMConn) WaitDisconnect(ctx context.Context) error {
	const call = "rdma_get_cm_event"
	var gone bool
	err := c.id.h.use(call, func(*cgo.CMID) error {
		if c.stage < cmConnected {
			return invalid(call, c.subject+" is not connected", "call Connect or Accept first")
		}
		gone = c.stage == cmDisconnected
		return nil
	})
	if gone || err != nil {
		return err
	}
	_, err = c.id.await(ctx, call, c.subject, func(event cgo.CMEvent) (bool, error) {
		if event.Kind == cgo.RDMA_CM_EVENT_DISCONNECTED {
			c.stage = cmDisconnected
		}
		return c.stage == cmDisconnected, nil
	})
	return err
}

// Close disconnects, or rejects a request that was not accepted. The peer can
// reach the QP's memory until the QP is closed too.
func (c *CMConn) Close() error {
	// Destroying the ID rejects too, but without saying that a program chose to.
	_ = c.id.do("rdma_reject", c.subject, func(raw *cgo.CMID) error {
		if c.stage != cmRequested {
			return nil
		}
		c.stage = cmAttempted
		return raw.Reject()
	})
	return c.id.h.close()
}

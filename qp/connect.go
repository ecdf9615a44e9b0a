package qp

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

// route is a pair as one end sees it.
type route struct {
	local     endpoint
	remote    address
	partition verbs.PKey
}

func (r route) mtu() verbs.MTU   { return min(r.local.MTU, r.remote.MTU) }
func (r route) readDepth() uint8 { return min(r.local.ReadDepth, r.remote.ReadDepth) }

func (r route) String() string {
	return fmt.Sprintf("from %s:%d (index %d, %s) to %s", r.local.device, r.local.port.Number, r.local.gid.Index, r.local.address, r.remote)
}

// greeting describes a queue pair to its peer. It is sent with encoding/binary.
type greeting struct {
	QPN     verbs.QPN
	PSN     verbs.PSN
	Credits uint8
	Scratch verbs.RemoteAddr
	// For remote memory. The lane starts from the same PSN.
	Domain  domainID
	LaneQPN verbs.QPN
}

func randomPSN() verbs.PSN { return verbs.PSN(rand.Uint32N(1 << 24)) }

func (l *rcLink) Connect(ctx context.Context, h link.Handshake) (link.Conn, error) {
	c, err := l.connect(ctx, h)
	if err != nil {
		l.ports.invalidate()
		return nil, err
	}
	if l.Strangers {
		return link.FramesOnly(c), nil
	}
	return c, nil
}

func (l *rcLink) connect(ctx context.Context, h link.Handshake) (*conn, error) {
	routes, err := l.routes(ctx, h)
	if err != nil {
		return nil, err
	}
	failed := setbacks{leader: h.Leader()}
	for _, r := range routes {
		c, err := l.attempt(ctx, h, r)
		if err == nil {
			if err := failed.err(); err != nil {
				l.Logger.Warn("the best RDMA path does not work", "using", r.String(), "error", err)
			}
			return c, nil
		}
		l.Logger.Debug("an RDMA path does not work", "path", r.String(), "error", err)
		failed.add(r, err)
		if _, inStep := errors.AsType[setbackError](err); !inStep || ctx.Err() != nil {
			break
		}
	}
	return nil, failed.err()
}

// routes swaps addresses with the peer and returns the routes to try.
func (l *rcLink) routes(ctx context.Context, h link.Handshake) ([]route, error) {
	endpoints, err := l.ports.get(&l.settings)
	localIP, remoteIP := h.Addrs()
	mine := make([]address, len(endpoints))
	for i, e := range endpoints {
		mine[i] = e.address
		mine[i].Control = e.GID.Addr() == localIP.Unmap().WithZone("")
	}
	theirs, err := swap(ctx, h, mine, err)
	if err != nil {
		return nil, err
	}
	l.Logger.Debug("pairing RDMA ports", "peer", remoteIP, "local", mine, "remote", theirs)

	var routes []route
	if h.Leader() {
		for _, p := range plan(mine, theirs, h.PassesFiles()) {
			routes = append(routes, route{endpoints[p.leader], theirs[p.follower], p.partition})
		}
	} else {
		for _, p := range plan(theirs, mine, h.PassesFiles()) {
			routes = append(routes, route{endpoints[p.follower], theirs[p.leader], p.partition})
		}
	}
	if len(routes) == 0 {
		return nil, fmt.Errorf("no port here %v can reach one of the peer's %v: both ends need the same link layer, "+
			"RoCE version and IP family, and a partition of which one is a full member", mine, theirs)
	}
	return routes, nil
}

// attempt makes a connection over one route, or leaves nothing behind.
func (l *rcLink) attempt(ctx context.Context, h link.Handshake, r route) (c *conn, err error) {
	l.locked(func() { c, err = l.admit(r.local.device) })
	if err != nil {
		return nil, agree(ctx, h, err)
	}
	err = c.establish(ctx, h, r)
	l.locked(func() {
		if err == nil {
			err = c.cause
		}
		if err != nil {
			err = errors.Join(err, c.discard())
			return
		}
		c.phase = open
	})
	return c, err
}

func (c *conn) establish(ctx context.Context, h link.Handshake, r route) error {
	err := c.createQP(r)
	mine := greeting{QPN: c.qpn, PSN: randomPSN(), Credits: uint8(c.hub.reserve), Scratch: c.hub.domain.probeTarget()}
	if err == nil && !c.link.Strangers {
		mine.Domain = c.hub.domain.id
		mine.LaneQPN, err = c.openLane(r)
	}
	greetings, err := swap(ctx, h, []greeting{mine}, err)
	if err != nil {
		return err
	}
	if len(greetings) != 1 || greetings[0].Credits < minReserve || greetings[0].Credits > maxWindow {
		return errMalformed
	}
	theirs := greetings[0]
	c.link.locked(func() {
		c.credit.credits, c.credit.peerReserve = int(theirs.Credits), int(theirs.Credits)
		c.lane.peer, c.lane.peerScratch = theirs.Domain, theirs.Scratch
	})

	// A packet that reaches a QP before it is ready is dropped, and costs a timeout.
	if err := agree(ctx, h, c.activate(r, mine, theirs)); err != nil {
		return unreachable(err)
	}
	return unreachable(agree(ctx, h, c.probe(ctx, r, theirs.Scratch)))
}

// createQP makes the queue pair, and posts the receives that the peer starts with.
func (c *conn) createQP(r route) (err error) {
	l, h, d := c.link, c.hub, c.hub.domain
	if l.locked(func() { err = c.held.charge(l, h.slots()*requestBytes) }); err != nil {
		return err
	}
	qp, err := d.pd.CreateQP(h.cq, h.srq, verbs.QPCaps{
		MaxSendWR: h.sendDepth(), MaxRecvWR: h.reserve + h.lent + h.slack, MaxInline: d.inline,
	})
	if err != nil {
		return err
	}
	err = qp.ToInit(c.initAttr(r))

	l.host.Lock()
	defer l.host.Unlock()
	c.qp, c.qpn, c.inline = qp, qp.Number(), qp.Caps().MaxInline
	h.byQPN[c.qpn] = c
	c.piece, c.readDepth = min(d.piece, int(r.local.MaxMessage), int(r.remote.MaxMessage)), int(r.readDepth())
	c.traits = link.Traits{
		MaxFrame: maxFrame, Solo: 1, Software: d.attr.Software,
		Path: fmt.Sprintf("%s:%d, %s, MTU %s", d.attr.Name, r.local.port.Number, r.local.Type, r.mtu()),
	}
	if c.inbox = h.inbox; err == nil && h.srq == nil {
		c.inbox = newInbox(d, h.sizes, kindRecv, c.id)
		c.inbox.queue = qp
		c.held.add(c.inbox.held.free)
		err = c.inbox.grow(h.lent + h.slack)
	}
	if err == nil {
		err = c.inbox.join(h.reserve)
	}
	if err == nil {
		c.credit.open(&c.inbox.bank, h.reserve, func() { l.schedule(c) })
	}
	return err
}

// openLane makes the second queue pair now, since a peer that has stopped could not help later.
func (c *conn) openLane(r route) (verbs.QPN, error) {
	c.lane.route = r
	qp, err := c.lane.create()
	c.link.locked(func() {
		c.lane.setQP(qp)
		c.lane.state = laneUp
	})
	if err != nil {
		return 0, err
	}
	return qp.Number(), nil
}

func (c *conn) initAttr(r route) verbs.InitAttr {
	return verbs.InitAttr{
		Port: r.local.port.Number, PKeyIndex: pkeyIndex(r.local.pkeys, r.partition),
		Access: c.link.remote(verbs.AccessRemoteRead | verbs.AccessRemoteWrite),
	}
}

// pkeyIndex finds a partition in a port's table, as a full member if it can.
func pkeyIndex(table []verbs.PKey, partition verbs.PKey) uint16 {
	i := slices.IndexFunc(table, func(key verbs.PKey) bool { return key.Partition() == partition && key.FullMember() })
	if i < 0 {
		i = slices.Index(table, partition)
	}
	return uint16(i)
}

// activate runs without the lock, since resolving the peer's MAC can take a second.
func (c *conn) activate(r route, mine, theirs greeting) error {
	err := c.activateQP(c.qp, r, mine.PSN, theirs.QPN, theirs.PSN)
	if c.activated = err == nil; c.activated && !c.link.Strangers {
		err = c.activateQP(c.lane.qp, r, mine.PSN, theirs.LaneQPN, theirs.PSN)
	}
	return err
}

func (c *conn) activateQP(qp adapter.QP, r route, psn verbs.PSN, peer verbs.QPN, peerPSN verbs.PSN) error {
	port := r.local.port
	port.GRHRequired = port.GRHRequired || r.remote.GRHRequired
	path := port.PathTo(r.local.gid, r.remote.LID, r.remote.GID)
	path.SL, path.TrafficClass = uint8(c.link.ServiceLevel), uint8(c.link.TrafficClass)
	err := qp.ToRTR(verbs.RTRAttr{Path: path, MTU: r.mtu(), DestQPN: peer, RecvPSN: peerPSN, MaxDestRdAtomic: r.readDepth()})
	if err != nil {
		return err
	}
	return qp.ToRTS(verbs.RTSAttr{
		SendPSN: psn, Timeout: c.hub.domain.timeout, RetryCount: retries, RNRRetry: retries, MaxRdAtomic: r.readDepth(),
	})
}

// probe sends one full-size packet to the peer, since a path can pass small
// packets and drop large ones. The retries bound the wait.
func (c *conn) probe(ctx context.Context, r route, to verbs.RemoteAddr) (err error) {
	const longestPause = 20 * time.Millisecond
	c.link.locked(func() {
		c.addProbe(to).SGE = c.hub.domain.scratch.sge.Slice(0, r.mtu().Bytes())
		c.post()
	})
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, longestPause) {
		var done bool
		if c.link.locked(func() { done, err = c.probed() }); done {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// probed looks for the probe's completion itself, so that Connect does not depend
// on anyone polling. Other completions stay in the backlog for the next Poll.
func (c *conn) probed() (bool, error) {
	h := c.hub
	h.fetch()
	if i := slices.IndexFunc(h.backlog, func(wc verbs.Completion) bool { return wc.ID == c.id.with(kindProbe, 0) }); i >= 0 {
		c.sent(&h.backlog[i])
		h.backlog = slices.Delete(h.backlog, i, i+1)
	}
	if len(h.backlog) > 0 {
		c.link.host.Wake()
	}
	return c.cause != nil || c.requests.Len() == 0, c.cause
}

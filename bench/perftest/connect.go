package perftest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"

	"github.com/ibex-rdma/ibex/verbs"
)

// rxe takes perftest's retry count of 7 to mean for ever, and would then hang
// on a path that drops every packet.
const (
	retryCount = 6
	rnrForever = 7
)

// Address is what an end needs to know of its peer.
type Address struct {
	LID         verbs.LID
	GID         verbs.GID
	MTU         int
	Outstanding int
	QPs         []QPAddress
}

// QPAddress names a queue pair, and the memory that it serves.
type QPAddress struct {
	QPN    verbs.QPN
	PSN    verbs.PSN
	Memory verbs.RemoteAddr
}

// Setup describes a connected test.
type Setup struct {
	// Options has the values in effect, with no Auto among them.
	Options

	Device        verbs.DeviceAttr
	Port          verbs.PortAttr
	GID           verbs.GIDEntry
	Core          int
	Local, Remote Address
}

func (e *end) connect() (Setup, error) {
	local := e.address()
	remote, err := swap(e.control, local)
	if err != nil {
		return Setup{}, err
	}
	if len(remote.QPs) != e.QPs || remote.MTU < verbs.MTU256.Bytes() || remote.Outstanding < 0 {
		return Setup{}, errors.New("the other end sent a bad address")
	}
	e.MTU, e.Outstanding = min(e.MTU, remote.MTU), min(e.Outstanding, remote.Outstanding)
	if e.Datagram {
		e.Size = min(e.Size, e.MTU)
	}
	for i := range e.lanes {
		e.lanes[i].remote = remote.QPs[i].Memory
	}
	if e.CM {
		err = e.connectManaged()
	} else {
		for i := 0; i < e.QPs && err == nil; i++ {
			err = e.connectDirectly(&e.lanes[i], local, remote)
		}
	}
	return Setup{e.Options, e.device.Attr(), e.port, e.gid, e.host.Core, local, remote}, err
}

func (e *end) connectDirectly(l *lane, local, remote Address) error {
	path := e.port.PathTo(e.gid, remote.LID, remote.GID)
	if e.host.GIDIndex != Auto { // on InfiniBand, -x asks for a routing header
		path.Global, path.SourceGID, path.DestGID, path.HopLimit = true, e.gid.Index, remote.GID, 255
	}
	path.SL, path.TrafficClass = uint8(e.SL), uint8(e.TrafficClass)
	peer, depth := remote.QPs[l.index], uint8(e.Outstanding)
	if e.Datagram {
		ah, err := e.pd.CreateAH(path)
		if err != nil {
			return err
		}
		l.to = &verbs.Destination{AH: ah, QPN: peer.QPN, QKey: qKey}
	}
	if err := l.qp.ToInit(verbs.InitAttr{Port: e.host.Port, Access: e.access(), QKey: qKey}); err != nil {
		return err
	}
	mtu := verbs.MTU256 + verbs.MTU(bits.Len(uint(e.MTU/512)))
	if err := l.qp.ToRTR(verbs.RTRAttr{Path: path, MTU: mtu, DestQPN: peer.QPN, RecvPSN: peer.PSN, MaxDestRdAtomic: depth}); err != nil {
		return err
	}
	return l.qp.ToRTS(verbs.RTSAttr{
		SendPSN: local.QPs[l.index].PSN, Timeout: uint8(e.Timeout), RetryCount: retryCount, RNRRetry: rnrForever, MaxRdAtomic: depth,
	})
}

// invitation tells the client where the server listens on rdma_cm.
type invitation struct {
	Address netip.AddrPort
	Token   []byte // tells the client's requests from a stranger's
}

func (e *end) connectManaged() error {
	if e.client {
		invited, err := receive[invitation](e.control)
		if err != nil {
			return err
		}
		return e.manageLanes(invited.Token, (*verbs.CMConn).Connect, func(ctx context.Context) (*verbs.CMConn, error) {
			return verbs.ResolveCM(ctx, invited.Address, uint8(e.TrafficClass))
		})
	}
	ip := e.control.localIP()
	if ip.IsLoopback() && e.port.LinkLayer == verbs.Ethernet {
		ip = e.gid.GID.Addr()
	}
	listener, err := verbs.ListenCM(netip.AddrPortFrom(ip, 0))
	if err != nil {
		return fmt.Errorf("-R: %w", err)
	}
	defer listener.Close()
	token := []byte(rand.Text())
	if err := e.control.send(invitation{listener.Addr(), token}); err != nil {
		return err
	}
	return e.manageLanes(nil, (*verbs.CMConn).Accept, func(ctx context.Context) (*verbs.CMConn, error) {
		for {
			request, err := listener.Next(ctx)
			if err != nil || bytes.HasPrefix(request.PeerData(), token) {
				return request, err
			}
			request.Close()
		}
	})
}

// manageLanes connects the lanes one after another, as the peer does.
func (e *end) manageLanes(
	data []byte,
	join func(*verbs.CMConn, context.Context, *verbs.QP, verbs.CMParams) error,
	next func(context.Context) (*verbs.CMConn, error),
) error {
	ctx, depth := e.control.ctx, uint8(e.Outstanding)
	params := verbs.CMParams{
		Data: data, MaxRdAtomic: depth, MaxDestRdAtomic: depth, Timeout: uint8(e.Timeout), RetryCount: retryCount, RNRRetry: rnrForever,
	}
	for _, l := range e.lanes {
		conn, err := next(ctx)
		if err == nil {
			e.managed = append(e.managed, conn)
			err = conn.InitQP(l.qp, e.access())
		}
		if err == nil {
			err = join(conn, ctx, l.qp, params)
		}
		if err != nil {
			return pick(ctx.Err() != nil, e.control.cause(), fmt.Errorf("-R: %w", err))
		}
	}
	return nil
}

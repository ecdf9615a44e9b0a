package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ibex-rdma/ibex/verbs"
)

// endpoint is one queue pair with its buffers. Closing the device closes it all.
type endpoint struct {
	options

	device   *verbs.Device
	portAttr verbs.PortAttr
	pathMTU  verbs.MTU
	gid      verbs.GIDEntry
	cq       *verbs.CQ
	qp       *verbs.QP
	local    address

	out, in []byte
	send    []verbs.SendWR
	recv    []verbs.RecvWR

	sent, received int // completions so far
}

const (
	sendID verbs.WRID = iota
	recvID
)

func openEndpoint(opts options) (*endpoint, error) {
	if opts.size < 1 || opts.iterations < 1 {
		return nil, errors.New("-s and -n must be at least 1")
	}
	device, err := verbs.Open(opts.device)
	if err != nil {
		return nil, err
	}
	e := &endpoint{options: opts, device: device}
	for _, step := range []func() error{e.choosePort, e.chooseGID, e.createQueues} {
		if err := step(); err != nil {
			return nil, errors.Join(err, device.Close())
		}
	}
	e.local = address{lid: e.portAttr.LID, qpn: e.qp.Number(), psn: rand.N[verbs.PSN](1 << 24), gid: e.gid.GID}
	return e, nil
}

func (e *endpoint) choosePort() (err error) {
	if ports := e.device.Attr().Ports; e.port < 1 || e.port > ports {
		return fmt.Errorf("-i %d: %s has ports 1 to %d", e.port, e.device.Name(), ports)
	}
	if e.portAttr, err = e.device.Port(verbs.PortNum(e.port)); err != nil {
		return err
	}
	if e.size > int(e.portAttr.MaxMsgSize) {
		return fmt.Errorf("-s %d: the port takes at most %d bytes", e.size, e.portAttr.MaxMsgSize)
	}
	for e.pathMTU = verbs.MTU256; e.pathMTU <= e.portAttr.ActiveMTU; e.pathMTU++ {
		if e.pathMTU.Bytes() == e.mtu {
			return nil
		}
	}
	return fmt.Errorf("-m %d: use a power of two from 256 to %s", e.mtu, e.portAttr.ActiveMTU)
}

func (e *endpoint) chooseGID() error {
	gids, err := e.device.GIDs(e.portAttr.Number)
	if err != nil {
		return err
	}
	gids = verbs.RankGIDs(gids)
	chosen := slices.IndexFunc(gids, func(gid verbs.GIDEntry) bool { return e.gidIndex < 0 || int(gid.Index) == e.gidIndex })
	if chosen < 0 {
		return fmt.Errorf("-g %d: the port's GIDs are %v", e.gidIndex, gids)
	}
	e.gid = gids[chosen]
	return nil
}

func (e *endpoint) createQueues() error {
	pd, err := e.device.AllocPD()
	if err != nil {
		return err
	}
	memory := make([]byte, 2*e.size)
	e.out, e.in = memory[:e.size], memory[e.size:]
	mr, err := pd.RegisterMemory(memory, verbs.AccessLocalWrite)
	if err != nil {
		return err
	}
	out, outErr := mr.SGE(e.out)
	in, inErr := mr.SGE(e.in)
	if err := errors.Join(outErr, inErr); err != nil {
		return err
	}
	e.send = []verbs.SendWR{{ID: sendID, Opcode: verbs.OpSend, Flags: verbs.SendSignaled, SGE: out}}
	e.recv = []verbs.RecvWR{{ID: recvID, SGE: in}}

	channel, err := e.device.CreateCompChannel()
	if err != nil {
		return err
	}
	if e.cq, err = e.device.CreateCQ(verbs.CQConfig{Size: 2, Channel: channel}); err != nil {
		return err
	}
	if e.qp, err = pd.CreateQP(verbs.QPConfig{SendCQ: e.cq, Caps: verbs.QPCaps{MaxSendWR: 1, MaxRecvWR: 1}}); err != nil {
		return err
	}
	if err := e.qp.ToInit(verbs.InitAttr{Port: e.portAttr.Number}); err != nil {
		return err
	}
	_, err = e.qp.PostRecv(e.recv)
	return err
}

func (e *endpoint) connect(remote address) error {
	path := e.portAttr.PathTo(e.gid, remote.lid, remote.gid)
	if path.Global && remote.gid == (verbs.GID{}) {
		return errors.New("the peer sent no GID: start ibv_rc_pingpong with -g")
	}
	if err := e.qp.ToRTR(verbs.RTRAttr{Path: path, MTU: e.pathMTU, DestQPN: remote.qpn, RecvPSN: remote.psn}); err != nil {
		return err
	}
	return e.qp.ToRTS(verbs.RTSAttr{SendPSN: e.local.psn, Timeout: 18, RetryCount: 6, RNRRetry: 7})
}

// play runs the round trips. Like the stock tool, a server sends back what it
// received, so a client can check every byte.
func (e *endpoint) play(ctx context.Context, serves bool) (time.Duration, error) {
	turn := e.ping
	if serves {
		turn = e.pong
	}
	start := time.Now()
	for round := range e.iterations {
		if err := turn(ctx, round); err != nil {
			return 0, fmt.Errorf("round trip %d: %w", round+1, err)
		}
	}
	return time.Since(start), nil
}

func (e *endpoint) ping(ctx context.Context, round int) error {
	// Each page starts with a zero, which a stock server run with -c checks.
	for i := range e.out {
		e.out[i] = byte(i * (2*round + 1))
	}
	if _, err := e.qp.PostSend(e.send); err != nil {
		return err
	}
	if err := e.await(ctx, round+1, round+1); err != nil {
		return err
	}
	if !bytes.Equal(e.in, e.out) {
		return errors.New("the reply differs from the message")
	}
	_, err := e.qp.PostRecv(e.recv)
	return err
}

func (e *endpoint) pong(ctx context.Context, round int) error {
	if err := e.await(ctx, round, round+1); err != nil {
		return err
	}
	copy(e.out, e.in)
	if _, err := e.qp.PostRecv(e.recv); err != nil {
		return err
	}
	if _, err := e.qp.PostSend(e.send); err != nil {
		return err
	}
	return e.await(ctx, round+1, round+1)
}

// await takes completions until that many sends and receives are done in all.
func (e *endpoint) await(ctx context.Context, sent, received int) error {
	var completions [2]verbs.Completion
	for e.sent < sent || e.received < received {
		count, err := e.take(ctx, completions[:])
		if err != nil {
			return err
		}
		for _, completion := range completions[:count] {
			switch {
			case completion.Status != verbs.StatusSuccess:
				return completion.Err()
			case completion.ID == sendID:
				e.sent++
			case int(completion.Bytes) != e.size:
				return fmt.Errorf("received %d bytes, not %d: give both ends the same -s", completion.Bytes, e.size)
			default:
				e.received++
			}
		}
	}
	return nil
}

func (e *endpoint) take(ctx context.Context, completions []verbs.Completion) (int, error) {
	if e.events {
		return e.cq.Wait(ctx, completions)
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return e.cq.Poll(completions)
}

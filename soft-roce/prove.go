package softroce

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/ibex-rdma/ibex/verbs"
)

const (
	rxePort      = 1
	proofTimeout = 10 * time.Second
)

var errPortDown = errors.New("its port is not active, or has no address; bring its interface up and give it one")

// prove writes a full packet from a queue pair to itself and compares the
// bytes. A device can be listed and yet be useless: in a container without its
// device file, with no provider library, or on an interface that is down.
func prove(ctx context.Context, name string) error {
	device, err := verbs.Open(name)
	if err != nil {
		return err
	}
	defer device.Close()
	pd, err := device.AllocPD()
	if err != nil {
		return err
	}
	cq, err := device.CreateCQ(verbs.CQConfig{Size: 1})
	if err != nil {
		return err
	}
	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq, SignalAll: true, Caps: verbs.QPCaps{MaxSendWR: 1, MaxRecvWR: 1}})
	if err != nil {
		return err
	}
	if err := connectToSelf(device, qp); err != nil {
		return err
	}

	buf := make([]byte, 2*verbs.MTU4096.Bytes())
	source, target := buf[:len(buf)/2], buf[len(buf)/2:]
	rand.Read(source)
	mr, err := pd.RegisterMemory(buf, verbs.AccessRemoteWrite)
	if err != nil {
		return err
	}
	from, fromErr := mr.SGE(source)
	to, toErr := mr.Remote(target)
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	if _, err := qp.PostSend([]verbs.SendWR{{Opcode: verbs.OpWrite, SGE: from, Remote: to}}); err != nil {
		return err
	}
	if err := awaitCompletion(ctx, cq); err != nil {
		return fmt.Errorf("loopback write: %w", err)
	}
	if !bytes.Equal(source, target) {
		return errors.New("a loopback write delivered the wrong bytes")
	}
	return nil
}

func connectToSelf(device *verbs.Device, qp *verbs.QP) error {
	port, portErr := device.Port(rxePort)
	gids, gidsErr := device.GIDs(rxePort)
	if err := errors.Join(portErr, gidsErr); err != nil {
		return err
	}
	gid, ok := verbs.BestGID(gids)
	// Every port has a link-local GID, which rxe cannot be relied on to route.
	if !ok || port.State != verbs.PortActive || gid.GID.Addr().IsLinkLocalUnicast() {
		return errPortDown
	}
	if err := qp.ToInit(verbs.InitAttr{Port: rxePort, Access: verbs.AccessRemoteWrite}); err != nil {
		return err
	}
	path := port.PathTo(gid, port.LID, gid.GID)
	if err := qp.ToRTR(verbs.RTRAttr{Path: path, MTU: port.ActiveMTU, DestQPN: qp.Number()}); err != nil {
		return err
	}
	return qp.ToRTS(verbs.RTSAttr{RetryCount: 6})
}

func awaitCompletion(ctx context.Context, cq *verbs.CQ) error {
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	for completions := make([]verbs.Completion, 1); ctx.Err() == nil; time.Sleep(time.Millisecond) {
		n, err := cq.Poll(completions)
		if err != nil {
			return err
		}
		if n > 0 {
			return completions[0].Err()
		}
	}
	return context.Cause(ctx)
}

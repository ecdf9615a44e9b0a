package verbs_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

// The manual's examples are tests, because an Example cannot skip for want of a device.

func check(err error) { must(0, err) }

func TestFirstTransferExample(t *testing.T) {
	name := rxetest.Device(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()

	device := must(verbs.Open(name)) // "" is the first device
	defer device.Close()             // and everything made from it

	port := must(device.Port(1))
	gid, _ := verbs.BestGID(must(device.GIDs(1)))
	pd := must(device.AllocPD())
	cq := must(device.CreateCQ(verbs.CQConfig{Size: 16, Channel: must(device.CreateCompChannel())}))
	qp := must(pd.CreateQP(verbs.QPConfig{SendCQ: cq, Caps: verbs.QPCaps{MaxSendWR: 8, MaxRecvWR: 8}}))

	// Two processes would swap their LID, GID, QPN and MTU here.
	check(qp.ToInit(verbs.InitAttr{Port: 1, Access: verbs.AccessRemoteWrite}))
	check(qp.ToRTR(verbs.RTRAttr{Path: port.PathTo(gid, port.LID, gid.GID), MTU: port.ActiveMTU, DestQPN: qp.Number()}))
	check(qp.ToRTS(verbs.RTSAttr{RetryCount: 6, RNRRetry: 7}))

	buf := []byte("hello.....")
	mr := must(pd.RegisterMemory(buf, verbs.AccessRemoteWrite))
	must(qp.PostSend([]verbs.SendWR{{
		Opcode: verbs.OpWrite, Flags: verbs.SendSignaled,
		SGE: must(mr.SGE(buf[:5])), Remote: must(mr.Remote(buf[5:])),
	}}))
	completions := make([]verbs.Completion, 1)
	must(cq.Wait(ctx, completions))
	check(completions[0].Err()) // buf now holds "hellohello"

	require.Equal(t, "hellohello", string(buf))
}

func TestCMExample(t *testing.T) {
	r := newRig(t)
	ctx, listener := r.ctx, r.listen()
	address, accepted := listener.Addr(), make(chan error, 1)
	server := r.end(verbs.QPConfig{})
	go func() {
		request := must(listener.Next(ctx))
		t.Cleanup(func() { check(request.Close()) })
		check(request.InitQP(server.QP, 0))
		must(server.PostRecv([]verbs.RecvWR{{ID: 1}}))
		accepted <- request.Accept(ctx, server.QP, cmParams)
	}()

	conn := must(verbs.ResolveCM(ctx, address, 0)) // a server has listener.Next(ctx), from verbs.ListenCM
	defer conn.Close()

	name, _ := conn.Device() // the route decides
	device := must(verbs.Open(name))
	defer device.Close()
	cq := must(device.CreateCQ(verbs.CQConfig{Size: 16}))
	qp := must(must(device.AllocPD()).CreateQP(verbs.QPConfig{SendCQ: cq, Caps: verbs.QPCaps{MaxSendWR: 8, MaxRecvWR: 8}}))

	check(conn.InitQP(qp, verbs.AccessRemoteWrite))                          // in place of ToInit; post receives next
	check(conn.Connect(ctx, qp, verbs.CMParams{RetryCount: 6, RNRRetry: 7})) // a server calls Accept

	require.NoError(t, <-accepted)
	must(qp.PostSend([]verbs.SendWR{{}}))
	server.expect(1, verbs.CompletedRecv)
}

package verbs_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

const (
	patience  = time.Minute
	allAccess = verbs.AccessRemoteWrite | verbs.AccessRemoteRead | verbs.AccessRemoteAtomic
	testQKey  = 0x1234
)

var testCaps = verbs.QPCaps{MaxSendWR: 32, MaxRecvWR: 32, MaxSendSGE: 4, MaxRecvSGE: 4, MaxInline: 64}

// must unwraps the results of a call that no test expects to fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is an open rxe device with a PD, and a path from its port to itself.
type rig struct {
	testing.TB

	ctx    context.Context
	device *verbs.Device
	pd     *verbs.PD
	port   verbs.PortAttr
	path   verbs.Path
	random *rand.ChaCha8
}

func newRig(t testing.TB) *rig {
	t.Helper()
	device, err := verbs.Open(rxetest.Device(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, device.Close()) })
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)

	r := &rig{TB: t, ctx: ctx, device: device, pd: must(device.AllocPD()), port: must(device.Port(1)), random: rand.NewChaCha8([32]byte{})}
	gid, ok := verbs.BestGID(must(device.GIDs(1)))
	require.True(t, ok)
	r.path = r.port.PathTo(gid, r.port.LID, gid.GID)
	return r
}

// buffer is registered memory.
type buffer struct {
	bytes []byte
	mr    *verbs.MR
}

// buffer returns registered random bytes.
func (r *rig) buffer(size int) buffer {
	bytes := make([]byte, size)
	must(r.random.Read(bytes))
	return buffer{bytes, must(r.pd.RegisterMemory(bytes, allAccess))}
}

func (b buffer) all() verbs.SGE                 { return must(b.mr.SGE(b.bytes)) }
func (b buffer) part(low, high int) verbs.SGE   { return must(b.mr.SGE(b.bytes[low:high])) }
func (b buffer) at(offset int) verbs.RemoteAddr { return must(b.mr.Remote(b.bytes[offset:])) }

// end is a QP with a CQ and a channel to itself.
type end struct {
	*verbs.QP

	rig     *rig
	cq      *verbs.CQ
	channel *verbs.CompChannel
}

// end makes a QP in the reset state. Its config needs no CQ, and may lack Caps.
func (r *rig) end(config verbs.QPConfig) end {
	channel := must(r.device.CreateCompChannel())
	config.SendCQ = must(r.device.CreateCQ(verbs.CQConfig{Size: 256, Channel: channel}))
	if config.Caps == (verbs.QPCaps{}) {
		config.Caps = testCaps
	}
	return end{must(r.pd.CreateQP(config)), r, config.SendCQ, channel}
}

// ready takes a QP to RTS, connected to peer if it is an RC QP.
func (r *rig) ready(qp *verbs.QP, peer verbs.QPN) {
	r.Helper()
	const psn = 0xfffffe // wraps within a few packets
	require.NoError(r, qp.ToInit(verbs.InitAttr{Port: 1, Access: allAccess, QKey: testQKey}))
	require.NoError(r, qp.ToRTR(verbs.RTRAttr{Path: r.path, MTU: r.port.ActiveMTU, DestQPN: peer, RecvPSN: psn}))
	require.NoError(r, qp.ToRTS(verbs.RTSAttr{SendPSN: psn, Timeout: 20, RetryCount: 6, RNRRetry: 7}))
}

func (r *rig) connect(a, b end) (end, end) {
	r.ready(a.QP, b.Number())
	r.ready(b.QP, a.Number())
	return a, b
}

func (r *rig) pair() (end, end) { return r.connect(r.end(verbs.QPConfig{}), r.end(verbs.QPConfig{})) }

// send posts the requests, signalled.
func (e end) send(requests ...verbs.SendWR) {
	e.rig.Helper()
	for i := range requests {
		requests[i].Flags |= verbs.SendSignaled
	}
	posted, err := e.PostSend(requests)
	require.NoError(e.rig, err)
	require.Equal(e.rig, len(requests), posted)
}

func (e end) recv(requests ...verbs.RecvWR) {
	e.rig.Helper()
	posted, err := e.PostRecv(requests)
	require.NoError(e.rig, err)
	require.Equal(e.rig, len(requests), posted)
}

// next waits for a completion, whatever its status.
func (e end) next() verbs.Completion {
	e.rig.Helper()
	var completions [1]verbs.Completion
	_, err := e.cq.Wait(e.rig.ctx, completions[:])
	require.NoError(e.rig, err)
	return completions[0]
}

// expect requires that the next completion is this success.
func (e end) expect(id verbs.WRID, opcode verbs.CompletionOpcode) verbs.Completion {
	e.rig.Helper()
	completion := e.next()
	require.NoError(e.rig, completion.Err())
	require.Equal(e.rig, id, completion.ID)
	require.Equal(e.rig, opcode, completion.Opcode)
	require.Equal(e.rig, e.Number(), completion.QPN)
	return completion
}

// requireError requires a cause, and phrases in the message.
func requireError(t testing.TB, err, cause error, phrases ...string) {
	t.Helper()
	require.ErrorIs(t, err, cause)
	require.ErrorAs(t, err, new(*verbs.Error))
	for _, phrase := range phrases {
		require.ErrorContains(t, err, phrase)
	}
}

func second[T any](_ T, err error) error { return err }

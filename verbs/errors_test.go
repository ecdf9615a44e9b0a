package verbs_test

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/verbs"
)

func TestChainStopsAtABadRequest(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	memory := r.buffer(64)
	tooMany := make([]verbs.SGE, max(a.Caps().MaxSendSGE, a.Caps().MaxRecvSGE)+1)
	for i := range tooMany {
		tooMany[i] = memory.part(0, 1)
	}
	good := func(id verbs.WRID) verbs.SendWR {
		return verbs.SendWR{ID: id, Opcode: verbs.OpWrite, Flags: verbs.SendSignaled, Remote: memory.at(0)}
	}
	for phrase, bad := range map[string]verbs.SendWR{
		"opcode 99":            {Opcode: 99},
		"flags 0x8":            {Flags: 8, SGE: verbs.SGE{Addr: 1, Length: 1}}, // would be inline, from address 1
		"elements":             {More: tooMany},
		"bytes of inline data": {Inline: make([]byte, a.Caps().MaxInline+1)},
		"one or the other":     {Inline: []byte{1}, SGE: memory.all()},
		"inline data on a":     {Opcode: verbs.OpRead, Inline: []byte{1}},
		"one SGE of 8 bytes":   {Opcode: verbs.OpFetchAdd, SGE: memory.part(0, 4), Remote: memory.at(0)},
		"align its target":     {Opcode: verbs.OpCompareSwap, SGE: memory.part(0, 8), Remote: memory.at(4)},
	} {
		posted, err := a.PostSend([]verbs.SendWR{good(1), bad, good(2)})
		require.Equal(t, 1, posted, phrase)
		requireError(t, err, syscall.EINVAL, "ibv_post_send", "after 1 of 3", phrase)
		a.send(good(3))
		a.expect(1, verbs.CompletedWrite)
		a.expect(3, verbs.CompletedWrite)
	}

	posted, err := b.PostRecv([]verbs.RecvWR{{}, {More: tooMany}, {}})
	require.Equal(t, 1, posted)
	requireError(t, err, syscall.EINVAL, "ibv_post_recv", "elements")
	require.Zero(t, must(a.PostSend(nil))+must(a.PostRecv(nil))+must(a.cq.Poll(nil)))
}

func TestFullQueueSaysHowManyWent(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	const offered = 200
	sends, recvs := make([]verbs.SendWR, offered), make([]verbs.RecvWR, offered)
	for i := range offered {
		sends[i], recvs[i] = verbs.SendWR{ID: verbs.WRID(i), Flags: verbs.SendSignaled}, verbs.RecvWR{ID: verbs.WRID(i)}
	}
	received, err := b.PostRecv(recvs)
	requireError(t, err, verbs.ErrQueueFull, fmt.Sprintf("after %d of %d", received, offered))
	sent, err := a.PostSend(sends)
	requireError(t, err, verbs.ErrQueueFull, "poll completions")
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.GreaterOrEqual(t, sent, testCaps.MaxSendWR)
	require.Equal(t, sent, received)
	for i := range verbs.WRID(sent) {
		a.expect(i, verbs.CompletedSend)
		b.expect(i, verbs.CompletedRecv)
	}

	// Nothing beyond the counts was queued.
	b.recv(verbs.RecvWR{ID: offered})
	a.send(verbs.SendWR{ID: offered})
	a.expect(offered, verbs.CompletedSend)
	b.expect(offered, verbs.CompletedRecv)

	srq := must(r.pd.CreateSRQ(verbs.SRQConfig{MaxWR: 8}))
	received, err = srq.PostRecv(recvs)
	requireError(t, err, verbs.ErrQueueFull, "ibv_post_srq_recv")
	require.GreaterOrEqual(t, received, 8)
}

func TestFailedTransitionGivesStatesAndPath(t *testing.T) {
	r := newRig(t)
	qp := r.end(verbs.QPConfig{})
	rtr := verbs.RTRAttr{Path: r.path, MTU: verbs.MTU1024, DestQPN: 77}
	requireError(t, qp.ToRTR(rtr), syscall.EINVAL, "ibv_modify_qp", "from RESET to RTR", r.path.DestGID.String(), "QP 77", "must be in INIT")
	requireError(t, second(qp.PostRecv([]verbs.RecvWR{{}})), syscall.EINVAL, "ToInit")
	requireError(t, qp.ToInit(verbs.InitAttr{}), syscall.EINVAL, "from RESET to INIT", "port number is 0", "use 1 to 1")
	requireError(t, qp.ToInit(verbs.InitAttr{Port: 1, PKeyIndex: 9}), syscall.EINVAL, "PKeyIndex is 9", "use 0 to 0")
	require.NoError(t, qp.ToInit(verbs.InitAttr{Port: 1}))

	hole := rtr
	hole.Path.SourceGID = 200
	requireError(t, qp.ToRTR(hole), syscall.ENODATA, "from INIT to RTR", "GID index 200", "Device.GIDs")
	requireError(t, second(r.pd.CreateAH(hole.Path)), syscall.ENODATA, "ibv_create_ah", "GID index 200")
	local := rtr
	local.Path.Global = false
	requireError(t, qp.ToRTR(local), syscall.EINVAL, "no GRH", "PathTo")
	otherFamily := rtr
	otherFamily.Path.DestGID = gid("::ffff:127.0.0.1")
	if r.path.DestGID.Addr().Is4() {
		otherFamily.Path.DestGID = gid("::1")
	}
	requireError(t, qp.ToRTR(otherFamily), syscall.EINVAL, "IP family")

	require.NoError(t, qp.ToRTR(rtr))
	requireError(t, qp.ToRTS(verbs.RTSAttr{RetryCount: 8}), syscall.EINVAL, "from RTR to RTS", "RetryCount is 8", "use 0 to 7")
	requireError(t, second(qp.PostSend([]verbs.SendWR{{}})), syscall.EINVAL, "ToRTS")
}

func TestFailedRegistrationGivesTheMemlockLimit(t *testing.T) {
	r := newRig(t)
	var original unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &original))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 65536, Max: original.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &original)) }()
	require.EqualValues(t, 65536, verbs.MemlockLimit())

	// Root is exempt from the limit. Capabilities belong to a thread, and this
	// one ends with the test.
	runtime.LockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var capabilities [2]unix.CapUserData
	require.NoError(t, unix.Capget(&header, &capabilities[0]))
	capabilities[0].Effective &^= 1 << unix.CAP_IPC_LOCK
	require.NoError(t, unix.Capset(&header, &capabilities[0]))

	requireError(t, second(r.pd.RegisterMemory(make([]byte, 1<<20), 0)), syscall.ENOMEM, "ibv_reg_mr", "1048576 bytes", "limit is 65536 bytes", "ulimit -l")
	runtime.GC() // a pin left behind by the failure would panic here
}

func TestBadArgumentsAreRefusedWithACure(t *testing.T) {
	r, other := newRig(t), newRig(t)
	attr := r.device.Attr()
	cq := must(r.device.CreateCQ(verbs.CQConfig{Size: 1}))
	foreign := other.end(verbs.QPConfig{})
	foreignSRQ := must(other.pd.CreateSRQ(verbs.SRQConfig{MaxWR: 1}))
	for phrase, err := range map[string]error{
		"port number is 2":                    second(r.device.Port(2)),
		"port number is 0":                    second(r.device.GIDs(0)),
		"empty buffer":                        second(r.pd.RegisterMemory(nil, 0)),
		"Access constants":                    second(r.pd.RegisterMemory(make([]byte, 1), 1<<6)),
		fmt.Sprint("use 1 to ", attr.MaxCQE):  second(r.device.CreateCQ(verbs.CQConfig{Size: attr.MaxCQE + 1})),
		"Vector is -1":                        second(r.device.CreateCQ(verbs.CQConfig{Size: 1, Vector: -1})),
		"channel belongs to another":          second(r.device.CreateCQ(verbs.CQConfig{Size: 1, Channel: foreign.channel})),
		"MaxWR is 0":                          second(r.pd.CreateSRQ(verbs.SRQConfig{})),
		"the limit is -1":                     foreignSRQ.SetLimit(-1),
		"set QPConfig.SendCQ":                 second(r.pd.CreateQP(verbs.QPConfig{})),
		"use RC or UD":                        second(r.pd.CreateQP(verbs.QPConfig{Type: 9, SendCQ: cq})),
		"CQ belongs to another":               second(r.pd.CreateQP(verbs.QPConfig{SendCQ: cq, RecvCQ: foreign.cq})),
		"SRQ belongs to another":              second(r.pd.CreateQP(verbs.QPConfig{SendCQ: cq, SRQ: foreignSRQ})),
		fmt.Sprint("use 0 to ", attr.MaxQPWR): second(r.pd.CreateQP(verbs.QPConfig{SendCQ: cq, Caps: verbs.QPCaps{MaxSendWR: -1}})),
		"the CQ has no completion channel":    cq.Arm(),
		"the CQ has no channel to itself":     second(cq.Wait(r.ctx, make([]verbs.Completion, 1))),
		"slice of the buffer":                 second(r.buffer(8).mr.SGE(make([]byte, 8))),
	} {
		requireError(t, err, syscall.EINVAL, phrase)
	}

	requireError(t, second(verbs.Open("absent0")), verbs.ErrNoDevice, `"absent0"`, r.device.Name())
	readOnly := must(unix.Mmap(-1, 0, 4096, unix.PROT_READ, unix.MAP_ANON|unix.MAP_PRIVATE))
	requireError(t, second(r.pd.RegisterMemory(readOnly, verbs.AccessLocalWrite)), syscall.EFAULT, "writable")
	require.NoError(t, unix.Munmap(readOnly))
}

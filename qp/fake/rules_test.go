package fake

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

const (
	depth     = 4
	allAccess = verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessRemoteWrite
)

// rig is two sides, which a test may adjust before it connects them.
type rig struct {
	*testing.T

	fabric   *Fabric
	a, b     *side
	breaches []string
}

func (r *rig) Errorf(format string, args ...any) {
	r.breaches = append(r.breaches, fmt.Sprintf(format, args...))
}

type side struct {
	t       *testing.T
	adapter *Adapter
	host    *Host
	device  adapter.Device
	pd      adapter.PD
	cq      adapter.CQ
	srq     adapter.SRQ
	qp      adapter.QP
	mr      adapter.MR
	buf     []byte

	init verbs.InitAttr
	rtr  verbs.RTRAttr
	rts  verbs.RTSAttr
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, personality func(*Fabric) *Adapter) *rig {
	r := &rig{T: t}
	r.fabric = NewFabric(r)
	r.a, r.b = r.side(personality), r.side(personality)
	r.a.aim(r.b)
	r.b.aim(r.a)
	return r
}

func (r *rig) side(personality func(*Fabric) *Adapter) *side {
	s := &side{t: r.T, adapter: personality(r.fabric), buf: make([]byte, 8192)}
	s.host = r.fabric.Host(s.adapter)
	s.device = must(s.host.Open("mlx5_0"))
	s.pd, s.cq = must(s.device.AllocPD()), must(s.device.CreateCQ(2*depth))
	s.srq, s.mr = must(s.pd.CreateSRQ(2*depth)), must(s.pd.RegisterMemory(s.buf, allAccess))
	s.qp = must(s.pd.CreateQP(s.cq, s.srq, verbs.QPCaps{MaxSendWR: depth, MaxInline: 64}))
	r.Cleanup(func() { _ = unix.Close(s.cq.FD()) })
	return s
}

func (s *side) gid() verbs.GIDEntry { return verbs.RankGIDs(s.adapter.Port.GIDs)[0] }

func (s *side) aim(peer *side) {
	s.init = verbs.InitAttr{Port: 1, PKeyIndex: uint16(len(s.adapter.Port.PKeys) - 1), Access: allAccess}
	s.rtr = verbs.RTRAttr{
		Path: s.adapter.Port.PathTo(s.gid(), peer.adapter.Port.LID, peer.gid().GID),
		MTU:  verbs.MTU4096, DestQPN: peer.qp.Number(), MaxDestRdAtomic: 2,
	}
	s.rts = verbs.RTSAttr{RetryCount: 6, MaxRdAtomic: 2}
}

func (s *side) start() {
	if s.qp.ToInit(s.init) == nil && s.qp.ToRTR(s.rtr) == nil {
		_ = s.qp.ToRTS(s.rts)
	}
}

func (r *rig) connect() {
	r.a.start()
	r.b.start()
}

func (s *side) sge(size int) verbs.SGE { return must(s.mr.Region().SGE(s.buf[:size])) }

func (s *side) post(wr verbs.SendWR) { _, _ = s.qp.PostSend([]verbs.SendWR{wr}) }

func (s *side) receive(size int) { _, _ = s.srq.PostRecv([]verbs.RecvWR{{ID: 7, SGE: s.sge(size)}}) }

func (s *side) send(size int) { s.post(verbs.SendWR{Flags: verbs.SendSignaled, SGE: s.sge(size)}) }

func (s *side) access(peer *side, opcode verbs.Opcode, size int, flags verbs.SendFlags) {
	s.post(verbs.SendWR{Opcode: opcode, Flags: flags, SGE: s.sge(size), Remote: must(peer.mr.Region().Remote(peer.buf))})
}

func (r *rig) write(size int) { r.a.access(r.b, verbs.OpWrite, size, verbs.SendSignaled) }

func (s *side) poll() []verbs.Completion {
	completions := make([]verbs.Completion, 4*depth)
	return completions[:must(s.cq.Poll(completions))]
}

// outcome is the status of the one completion that there must be.
func (s *side) outcome() verbs.Status {
	completions := s.poll()
	require.Len(s.t, completions, 1)
	return completions[0].Status
}

func TestBreaches(t *testing.T) {
	connected := func(then func(*rig)) func(*rig) { return func(r *rig) { r.connect(); then(r) } }
	adjusted := func(adjust func(*rig)) func(*rig) { return func(r *rig) { adjust(r); r.connect(); r.write(8) } }
	for _, c := range []struct {
		want string
		do   func(*rig)
	}{
		{"", connected(func(r *rig) { r.b.receive(100); r.a.send(100); r.write(8192); r.a.poll(); r.b.poll() })},
		{"send queue is full", connected(func(r *rig) {
			for range depth + 1 {
				r.a.access(r.b, verbs.OpWrite, 8, 0)
				r.a.poll()
			}
		})},
		{"only a polled completion", connected(func(r *rig) {
			for range depth + 1 {
				r.write(8)
			}
		})},
		{"never reached RTS", func(r *rig) { _ = r.a.qp.ToError(); r.a.send(0) }},
		{"65 bytes of inline", connected(func(r *rig) { r.a.post(verbs.SendWR{Inline: r.a.buf[:65]}) })},
		{"inline data on a read", connected(func(r *rig) { r.a.post(verbs.SendWR{Opcode: verbs.OpRead, Inline: r.a.buf[:1]}) })},
		{"RNR", connected(func(r *rig) { r.a.send(8) })},
		{"2 GiB", func(r *rig) { r.a.receive(0) }},
		{"receive queue of 8 is full", func(r *rig) {
			_, _ = must(r.a.pd.CreateSRQ(8)).PostRecv(repeat(verbs.RecvWR{SGE: r.a.sge(8)}, 9))
		}},
		{"has an SRQ", connected(func(r *rig) { _, _ = r.a.qp.PostRecv(nil) })},
		{"max_msg_sz is 4096", connected(func(r *rig) { r.b.adapter.Port.MaxMsgSize = 4096; r.write(4097) })},
		{"would overrun", connected(func(r *rig) {
			_, _ = r.a.srq.PostRecv(repeat(verbs.RecvWR{SGE: r.a.sge(8)}, 2*depth))
			r.a.access(r.b, verbs.OpWrite, 8, 0)
		})},
		{"reused before", connected(func(r *rig) { r.b.receive(100); r.a.send(100); r.a.buf[0]++; r.a.poll() })},
		{"not in an open MR", connected(func(r *rig) { r.b.receive(8); r.a.send(8); _ = r.b.mr.Close(); r.b.poll() })},
		{"with access 0x1", connected(func(r *rig) {
			r.a.mr = must(r.a.pd.RegisterMemory(r.a.buf, 0))
			r.a.access(r.b, verbs.OpRead, 100, verbs.SendSignaled)
			r.a.poll()
		})},
		{"without local write", func(r *rig) { _, _ = r.a.pd.RegisterMemory(r.a.buf, verbs.AccessRemoteWrite) }},
		{"last event was taken", connected(func(r *rig) { _ = r.a.cq.Arm(); r.write(8); _ = r.a.cq.Arm() })},
		{"destroyed undrained", connected(func(r *rig) { r.b.receive(8); r.a.send(8); _ = r.b.qp.Close(); r.b.receive(8) })},
		{"losing 1 receives", connected(func(r *rig) { // the wait for the last event is skipped
			r.b.receive(8)
			r.fabric.Hold()
			r.a.send(8)
			_ = r.b.qp.ToError()
			r.b.poll()
			_ = r.b.qp.Close()
			r.b.receive(8)
		})},
		{"PD is closed while still in use", func(r *rig) { _ = r.a.pd.Close() }},
		{"use of a closed MR", func(r *rig) { _ = r.a.mr.Close(); _ = r.a.mr.Close() }},
		{"not in INIT", func(r *rig) { _ = r.a.qp.ToRTR(r.a.rtr) }},
		{"allows 0 SRQs", func(r *rig) { r.a.adapter.MaxSRQ = 0; _, _ = r.a.pd.CreateSRQ(1) }},
		{"a CQ of 9", func(r *rig) { r.a.adapter.MaxCQE = 8; _, _ = r.a.device.CreateCQ(9) }},
		{"not yet ready", func(r *rig) { r.a.start(); r.write(8) }},
		{"pkey index", adjusted(func(r *rig) { r.a.init.PKeyIndex = 1 })},
		{"no GRH", adjusted(func(r *rig) { r.a.rtr.Path.Global = false })},
		{"hole in the GID table", adjusted(func(r *rig) { r.a.rtr.Path.SourceGID = 2 })},
		{"hop limit", adjusted(func(r *rig) { r.a.rtr.Path.HopLimit = 1 })},
		{"MTU that the port", adjusted(func(r *rig) { r.a.adapter.Port.ActiveMTU = verbs.MTU1024 })},
		{"another MTU", adjusted(func(r *rig) { r.b.rtr.MTU = verbs.MTU1024 })},
		{"PSN", adjusted(func(r *rig) { r.a.rts.SendPSN = 1 })},
		{"power of two", adjusted(func(r *rig) { r.a.rts.MaxRdAtomic = 3 })},
		{"over the device's", adjusted(func(r *rig) { r.a.rtr.MaxDestRdAtomic = 32 })},
		{"fewer reads", adjusted(func(r *rig) { r.a.rts.MaxRdAtomic = 4 })},
		{"never ends", adjusted(func(r *rig) { r.a.rts.RetryCount = 7 })},
	} {
		t.Run(c.want, func(t *testing.T) {
			r := newRig(t, (*Fabric).RoCE)
			c.do(r)
			require.Equal(t, c.want == "", len(r.breaches) == 0, "breaches: %s", strings.Join(r.breaches, "; "))
			if c.want != "" {
				assert.Contains(t, r.breaches[0], c.want)
			}
		})
	}
}

func repeat(wr verbs.RecvWR, count int) (chain []verbs.RecvWR) {
	for range count {
		chain = append(chain, wr)
	}
	return chain
}

func TestPacketsThatVanish(t *testing.T) {
	roce, ib := (*Fabric).RoCE, (*Fabric).InfiniBand
	for name, c := range map[string]struct {
		personality func(*Fabric) *Adapter
		adjust      func(*rig)
	}{
		"wrong LID":           {ib, func(r *rig) { r.a.rtr.Path.DestLID = 99 }},
		"two limited members": {ib, func(r *rig) { r.a.init.PKeyIndex, r.b.init.PKeyIndex = 0, 0 }},
		"other subnet":        {ib, func(r *rig) { r.b.adapter.Port.GIDs[0].GID[7] = 1 }},
		"wrong GID":           {roce, func(r *rig) { r.a.rtr.Path.DestGID = GID("10.9.9.9") }},
		"other IP family":     {roce, func(r *rig) { r.a.rtr.Path.SourceGID = 1 }},
		"other RoCE version":  {roce, func(r *rig) { r.b.adapter.Port.GIDs = r.b.adapter.Port.GIDs[:3] }},
		"switch MTU":          {roce, func(r *rig) { r.b.adapter.Port.WireBytes = 1024 }},
	} {
		t.Run(name, func(t *testing.T) {
			for _, want := range []verbs.Status{verbs.StatusSuccess, verbs.StatusRetryExceeded} {
				r := newRig(t, c.personality)
				if want != verbs.StatusSuccess {
					c.adjust(r)
				}
				r.connect()
				r.write(4096)
				assert.Equal(t, want, r.a.outcome())
			}
		})
	}
}

func connectedRig(t *testing.T) *rig {
	r := newRig(t, (*Fabric).RoCE)
	r.connect()
	t.Cleanup(func() { assert.Empty(t, r.breaches) })
	return r
}

func TestUnsignalledRequestsFlushWithUndefinedFields(t *testing.T) {
	r := connectedRig(t)
	r.fabric.Hold()
	r.a.access(r.b, verbs.OpWrite, 8, 0)
	require.NoError(t, r.a.qp.ToError())
	completions := r.a.poll()
	require.Len(t, completions, 1)
	assert.Equal(t, verbs.StatusFlushed, completions[0].Status)
	assert.Equal(t, verbs.CompletedRecv, completions[0].Opcode)
	assert.EqualValues(t, garbage, completions[0].Bytes)
}

func TestSmallPayloadsArriveWhenPolled(t *testing.T) {
	r := connectedRig(t)
	r.a.buf[0] = 1
	r.b.receive(100)
	r.a.send(cqeBytes)
	assert.Zero(t, r.b.buf[0])
	assert.Equal(t, verbs.StatusSuccess, r.b.outcome())
	assert.EqualValues(t, 1, r.b.buf[0])
}

func TestSendOvertakesReadUnlessFenced(t *testing.T) {
	for flags, arrived := range map[verbs.SendFlags]int{0: 1, verbs.SendFence: 0} {
		r := connectedRig(t)
		r.b.receive(8)
		r.a.access(r.b, verbs.OpRead, 100, verbs.SendSignaled)
		r.a.post(verbs.SendWR{Flags: flags})
		assert.Len(t, r.b.poll(), arrived)
		r.b.buf[99] = 5
		assert.Equal(t, verbs.StatusSuccess, r.a.outcome())
		assert.EqualValues(t, 5, r.a.buf[99])
		assert.Len(t, r.b.poll(), 1-arrived)
	}
}

func TestArmingIsOneShotAndIgnoresEarlierCompletions(t *testing.T) {
	r := connectedRig(t)
	r.write(8)
	require.NoError(t, r.a.cq.Arm())
	assert.False(t, must(r.a.cq.TakeEvent()))
	r.write(8)
	assert.True(t, must(r.a.cq.TakeEvent()))
	r.write(8)
	assert.False(t, must(r.a.cq.TakeEvent()))
}

func TestRemoteFaultsStopBothEnds(t *testing.T) {
	r := connectedRig(t)
	r.a.post(verbs.SendWR{Opcode: verbs.OpWrite}) // no bytes, but no key either
	assert.Equal(t, verbs.StatusRemoteAccess, r.a.outcome())
	for _, want := range []verbs.EventType{verbs.EventQPAccessError, verbs.EventLastWQEReached} {
		assert.Equal(t, want, must(r.b.device.WaitAsyncEvent(context.Background())).Type)
	}

	r = connectedRig(t)
	r.b.receive(8)
	r.a.send(9)
	assert.Equal(t, verbs.StatusRemoteInvalidRequest, r.a.outcome())
	assert.Equal(t, verbs.StatusLocalLength, r.b.outcome())
}

func TestPinning(t *testing.T) {
	r := connectedRig(t)
	r.a.host.LimitMemlock(r.a.host.Pinned() + unix.Getpagesize())
	_, err := r.a.pd.RegisterMemory(r.a.buf[:1], 0)
	require.NoError(t, err)
	_, err = r.a.pd.RegisterMemory(r.a.buf[:1], 0)
	assert.ErrorIs(t, err, syscall.ENOMEM, "an overlap is charged again")

	readOnly := must(unix.Mmap(-1, 0, 4096, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { require.NoError(t, unix.Munmap(readOnly)) }()
	_, err = r.b.pd.RegisterMemory(readOnly, verbs.AccessRemoteRead)
	assert.ErrorIs(t, err, syscall.EFAULT)
}

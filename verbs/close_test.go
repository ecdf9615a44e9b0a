package verbs_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/ibex-rdma/ibex/verbs"
)

// everything is one object of each kind, all in use by one UD QP.
type everything struct {
	end

	srq    *verbs.SRQ
	ah     *verbs.AH
	memory buffer
}

func newEverything(t *testing.T) everything {
	r := newRig(t)
	srq := must(r.pd.CreateSRQ(verbs.SRQConfig{MaxWR: 8}))
	e := everything{r.end(verbs.QPConfig{Type: verbs.UD, SRQ: srq}), srq, must(r.pd.CreateAH(r.path)), r.buffer(64)}
	r.ready(e.QP, 0)
	return e
}

func (e everything) shuffled(seed uint64) []io.Closer {
	objects := []io.Closer{e.rig.device, e.rig.pd, e.channel, e.cq, e.srq, e.QP, e.ah, e.memory.mr}
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(objects), func(i, j int) { objects[i], objects[j] = objects[j], objects[i] })
	return objects
}

// uses returns a call of each method that needs an open object.
func (e everything) uses() []func() error {
	device, pd := e.rig.device, e.rig.pd
	// With the wrong key, the datagram is dropped and completes nothing.
	datagram := []verbs.SendWR{{Inline: []byte{1}, To: &verbs.Destination{AH: e.ah, QPN: e.Number()}}}
	closing := func(object io.Closer, err error) error {
		if err != nil {
			return err
		}
		return object.Close()
	}
	return []func() error{
		func() error { return second(e.PostSend(datagram)) },
		func() error { return second(e.srq.PostRecv([]verbs.RecvWR{{}})) },
		func() error { return second(e.cq.Poll(make([]verbs.Completion, 1))) },
		func() error { return second(e.State()) },
		func() error { return e.srq.SetLimit(0) },
		e.cq.Arm,
		func() error { _, _, err := e.channel.TryEvent(); return err },
		func() error { _, _, err := device.TryAsyncEvent(); return err },
		func() error { return second(e.memory.mr.SGE(e.memory.bytes)) },
		func() error { return second(e.memory.mr.Remote(e.memory.bytes)) },
		func() error { return second(device.PKeys(1)) },
		func() error { return closing(device.AllocPD()) },
		func() error { return closing(device.CreateCompChannel()) },
		func() error { return closing(device.CreateCQ(verbs.CQConfig{Size: 1, Channel: e.channel})) },
		func() error { return closing(pd.RegisterMemory(make([]byte, 1), 0)) },
		func() error { return closing(pd.CreateAH(e.rig.path)) },
		func() error { return closing(pd.CreateSRQ(verbs.SRQConfig{MaxWR: 1})) },
		func() error { return closing(pd.CreateQP(verbs.QPConfig{SendCQ: e.cq, SRQ: e.srq, Caps: testCaps})) },
	}
}

func TestClosingInAnyOrderAndTwice(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	openFiles := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	newRig(t) // its timer makes the runtime open the netpoller, if nothing has yet
	before := openFiles()
	for seed := range uint64(12) {
		e := newEverything(t)
		for _, use := range e.uses() {
			require.NoError(t, use())
		}
		for _, object := range e.shuffled(seed) {
			require.NoError(t, object.Close())
			require.NoError(t, object.Close())
		}
		for _, use := range append(e.uses(), e.ToError) {
			requireError(t, use(), verbs.ErrClosed)
		}
		require.Equal(t, []int{-1, -1}, []int{e.channel.FD(), e.rig.device.AsyncFD()})
	}
	require.Equal(t, before, openFiles())
}

func TestClosingWhileInUse(t *testing.T) {
	for seed := range uint64(4) {
		e := newEverything(t)
		var group errgroup.Group
		uses := e.uses()
		started := make(chan struct{}, len(uses))
		for _, use := range uses {
			group.Go(func() error {
				err := use()
				started <- struct{}{}
				for err == nil || errors.Is(err, verbs.ErrQueueFull) {
					runtime.Gosched()
					err = use()
				}
				if errors.Is(err, verbs.ErrClosed) {
					return nil
				}
				return err
			})
		}
		for range uses {
			<-started
		}
		for _, object := range e.shuffled(seed) {
			group.Go(object.Close)
		}
		require.NoError(t, group.Wait())
	}
}

func TestPostingPollingAndRegisteringAtOnce(t *testing.T) {
	const writers, each = 4, 25
	r := newRig(t)
	a, _ := r.connect(r.end(verbs.QPConfig{Caps: verbs.QPCaps{MaxSendWR: writers * each, MaxRecvWR: 1}}), r.end(verbs.QPConfig{}))
	source, target := r.buffer(writers*each*16), r.buffer(writers*each*16)

	var group errgroup.Group
	for writer := range writers {
		group.Go(func() error {
			for id := writer; id < writers*each; id += writers {
				part := source.bytes[id*16:][:16]
				sge := must(must(r.pd.RegisterMemory(part, 0)).SGE(part))
				request := verbs.SendWR{ID: verbs.WRID(id), Opcode: verbs.OpWrite, Flags: verbs.SendSignaled, SGE: sge, Remote: target.at(id * 16)}
				if _, err := a.PostSend([]verbs.SendWR{request}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	completed := map[verbs.WRID]bool{}
	for range writers * each {
		completion := a.next()
		require.NoError(t, completion.Err())
		completed[completion.ID] = true
	}
	require.NoError(t, group.Wait())
	require.Len(t, completed, writers*each)
	require.Equal(t, source.bytes, target.bytes)
}

func TestZeroObjectsAreClosed(t *testing.T) {
	for _, err := range []error{
		second(new(verbs.Device).AllocPD()),
		second(new(verbs.PD).RegisterMemory(make([]byte, 1), 0)),
		second(new(verbs.CQ).Poll(nil)),
		second(new(verbs.QP).PostSend(nil)),
		second(new(verbs.QP).PostRecv(nil)),
		second(new(verbs.SRQ).PostRecv(nil)),
		second(new(verbs.CompChannel).WaitEvent(t.Context())),
		new(verbs.QP).ToInit(verbs.InitAttr{}),
	} {
		requireError(t, err, verbs.ErrClosed)
	}
	require.NoError(t, new(verbs.Device).Close())
}

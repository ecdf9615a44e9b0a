package rndv

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
)

// These tests each force one interleaving that random programs meet too rarely,
// or that the model cannot judge.

func large() []byte { return make([]byte, 4*plain.MaxFrame) }

// claimUnanswered has a receive claim an offer of a sender that hears nothing for d.
func (c *cluster) claimUnanswered(sender, receiver comm, source int, d time.Duration) (send, recv Ref) {
	send = sender.begin(Send, large(), receiver.rank, 0)
	c.Pause(sender.rank, d)
	return send, receiver.begin(Recv, large(), source, 0)
}

func TestRetractionPutsAReceiveBack(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		a, b := c.join(0), c.join(1)
		send, first := c.claimUnanswered(b, a, 1, time.Second)
		second := a.begin(Recv, large(), 1, 0)
		require.NoError(t, Cancel(send))
		b.begin(Send, []byte("1"), 0, 0)
		b.begin(Send, []byte("22"), 0, 0)
		assert.Equal(t, Status{Source: 1, Bytes: 1}, wait(first))
		assert.Equal(t, Status{Source: 1, Bytes: 2}, wait(second))
	})
}

func TestRetractionKeepsTheOrderOfOtherSources(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 3, plain)
		a, b, other := c.join(0), c.join(1), c.join(2)
		send, first := c.claimUnanswered(b, a, AnySource, time.Second)
		other.begin(Send, []byte("1"), 0, 0)
		other.begin(Send, []byte("22"), 0, 0)
		assert.Equal(t, Status{Source: 2, Bytes: 1}, wait(a.begin(Recv, large(), AnySource, 0)))
		require.NoError(t, Cancel(send))
		assert.ErrorIs(t, wait(first).Err, ErrRetracted)
	})
}

// beginCollectives starts count collectives, which the test's end finishes.
func (c comm) beginCollectives(count int) (calls []Collective) {
	for range count {
		k, err := c.BeginCollective()
		require.NoError(c.t, err)
		c.t.Cleanup(func() { _ = k.End(nil) })
		calls = append(calls, k)
	}
	return calls
}

// The first and third of several collectives compete for one place in scope.calls.
func TestRetractionIsJudgedWithinItsOwnCollective(t *testing.T) {
	for name, overtaken := range map[string]bool{"overtaken": true, "not overtaken": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T) {
				c := newCluster(t, 0, 2, plain)
				a, b := c.join(0), c.join(1)
				in, out := a.beginCollectives(3), b.beginCollectives(3)
				send := b.beginSpec(out[0].Send(large(), 0))
				if overtaken {
					b.beginSpec(out[0].Send([]byte("1"), 0))
				}
				c.Pause(1, time.Second)
				recv := a.beginSpec(in[0].Recv(large(), 1))
				if overtaken {
					require.Equal(t, 1, wait(a.beginSpec(in[0].Recv(large(), 1))).Bytes)
				}
				a.beginSpec(in[2].Recv(nil, 1))
				if !overtaken {
					b.beginSpec(out[2].Send(nil, 0))
				}
				require.NoError(t, Cancel(send))
				b.beginSpec(out[0].Send([]byte("22"), 0))
				if overtaken {
					assert.ErrorIs(t, wait(recv).Err, ErrRetracted)
				} else {
					assert.Equal(t, Status{Source: 1, Tag: collectiveTag(0), Bytes: 2}, wait(recv))
				}
				b.beginSpec(out[1].Send(large(), 0))
				require.NoError(t, wait(a.beginSpec(in[1].Recv(large(), 1))).Err)
				a.engine.locked(func() {
					for tag, q := range a.channelTo(1).queues {
						assert.Zero(t, q.away, "tag %d stays in use", tag)
					}
				})
			})
		})
	}
}

func TestNoMessageTakesThePlaceOfOneThatDiedWithItsSender(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 3, plain)
		a, b := c.join(0), c.join(1)
		for _, tag := range []int{0, 1} {
			b.begin(Send, large(), 0, tag)
			b.begin(Send, []byte("later"), 0, tag)
		}
		time.Sleep(time.Second)
		c.Kill(1)
		var lost *PeerError
		require.ErrorAs(t, wait(a.begin(Recv, nil, 1, 9)).Err, &lost)

		assert.ErrorAs(t, wait(a.begin(Probe, nil, 1, 0)).Err, &lost)
		assert.ErrorAs(t, wait(a.begin(Recv, large(), 1, AnyTag)).Err, &lost)
		assert.Equal(t, Status{Source: 1, Bytes: 5}, wait(a.begin(Recv, large(), 1, 0)))
		assert.Equal(t, Status{Source: 1, Tag: 1, Bytes: 5}, wait(a.begin(Recv, large(), AnySource, 1)), "one source fails no wildcard")
	})
}

func TestOfferLostBeforeItsContextOpensNamesItsSender(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		c.join(0)
		c.join(1)
		second := func(rank int) comm {
			context, err := c.open(rank, 1, plain.MaxFrame)
			require.NoError(t, err)
			return comm{context, t}
		}
		second(1).begin(Send, large(), 0, 0)
		time.Sleep(time.Second)
		c.Kill(1)
		time.Sleep(time.Second)
		var lost *PeerError
		require.ErrorAs(t, wait(second(0).begin(Recv, large(), 1, 0)).Err, &lost)
		assert.Equal(t, 1, lost.Rank)
	})
}

func TestRetractionSkipsNoMessageThatFreeDropped(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		a, b := c.join(0), c.join(1)
		send := b.begin(Send, large(), 0, 0)
		b.begin(Send, []byte("dropped"), 0, 0)
		c.Pause(1, time.Second)
		recv := a.begin(Recv, large(), 1, 0)
		a.Free()
		require.NoError(t, Cancel(send))
		b.begin(Send, []byte("next"), 0, 0)
		assert.ErrorIs(t, wait(recv).Err, ErrRetracted)
	})
}

func TestWildcardOutlivesTheSourceThatItMatched(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 3, plain)
		a, b, other := c.join(0), c.join(1), c.join(2)
		_, recv := c.claimUnanswered(b, a, AnySource, time.Second)
		c.Kill(1)
		time.Sleep(settling)
		other.begin(Send, []byte("1"), 0, 0)
		assert.Equal(t, Status{Source: 2, Bytes: 1}, wait(recv))

		_, recv = c.claimUnanswered(other, a, AnySource, time.Second)
		c.Kill(2)
		assert.ErrorContains(t, wait(recv).Err, "every other possible source is gone")
	})
}

func TestRevokedReceiveReportsTheRevocation(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 3, plain)
		a, b, other := c.join(0), c.join(1), c.join(2)
		other.begin(Send, nil, 0, 0)
		var k [3]Collective
		for rank, member := range []comm{a, b, other} {
			var err error
			k[rank], err = member.BeginCollective()
			require.NoError(t, err)
		}
		spec := k[1].Send(large(), 0)
		send, err := b.Start(&spec)
		require.NoError(t, err)
		time.Sleep(time.Second)
		c.Pause(1, time.Second)
		time.AfterFunc(time.Second/2, func() {
			_ = k[2].End(errors.New("bored"))
			assert.NoError(t, Cancel(send))
			_ = k[1].End(errors.New("bored too"))
		})
		recv := k[0].Recv(large(), 1)
		err = a.Do(t.Context(), &recv, new(Status))
		assert.ErrorIs(t, k[0].End(err), ErrCommFailed)
	})
}

func TestLateRevocationLeavesNoChannel(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		a, b := c.join(0), c.join(1)
		wait(b.begin(Send, nil, 0, 0))
		a.Free()
		k, err := b.BeginCollective()
		require.NoError(t, err)
		_ = k.End(errors.New("bored"))
		time.Sleep(settling)
		c.checkIdle()
	})
}

func TestEachCancellationGetsItsFullGrace(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		a, b := c.join(0), c.join(1)
		send, recv := c.claimUnanswered(b, a, 1, time.Second)
		require.NoError(t, errors.Join(Cancel(recv), Cancel(send)))
		require.True(t, wait(recv).Canceled)

		time.Sleep(grace - 2*time.Second)
		_, recv = c.claimUnanswered(b, a, 1, 2*time.Second)
		require.NoError(t, Cancel(recv))
		assert.NoError(t, wait(recv).Err)
	})
}

func TestGraceBoundsAPeerThatStallsAfterItsClose(t *testing.T) {
	simulate(t, func(t *testing.T) {
		slow := plain
		slow.FrameDelay, slow.Quiet = time.Second, true
		c := newCluster(t, 0, 2, slow)
		a, b := c.join(0), c.join(1)
		b.begin(Send, large(), 0, 0)
		recv := a.begin(Recv, large(), 1, 0)
		for holdsRegion := false; !holdsRegion; time.Sleep(standby) {
			_ = withOp(recv, func(_ *Engine, o *op) { holdsRegion = o.region != nil })
		}
		expired, expire := context.WithCancel(t.Context())
		expire()
		go func() { _ = b.engine.Finalize(expired) }()
		synctest.Wait()
		c.Pause(1, 10*grace)
		start := time.Now()
		require.NoError(t, Cancel(recv))
		assert.Error(t, wait(recv).Err)
		assert.Less(t, time.Since(start), 3*grace)
	})
}

func TestFinalizeAfterAbortWaitsNoLongerThanGrace(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		e, start := c.join(0).engine, time.Now() // rank 1 never starts
		e.Abort("on purpose", c.members)
		ctx, stop := context.WithTimeout(t.Context(), 10*grace)
		defer stop()
		assert.ErrorContains(t, e.Finalize(ctx), "on purpose")
		assert.Equal(t, grace, time.Since(start))
	})
}

func TestNothingIsSentToAPeerThatConnectsAfterAnAbort(t *testing.T) {
	simulate(t, func(t *testing.T) {
		slow := plain
		slow.FrameDelay = time.Second // so that Ready comes ahead of Closed
		c := newCluster(t, 0, 3, slow)
		a, late := c.join(0), c.join(1)
		k, err := a.BeginCollective()
		require.NoError(t, err)
		c.join(2).engine.Abort("on purpose", []PeerID{0})
		time.Sleep(settling)
		assert.True(t, is[*link.AbortError](wait(late.begin(Recv, nil, 0, 0)).Err))
		time.Sleep(settling)
		assert.Error(t, k.End(errors.New("aborted")))
	})
}

func TestFreeLingersAndThenSaysWhy(t *testing.T) {
	for kind, want := range map[Kind]string{Recv: "nothing matched 1 receives", Send: "still awaited it for 1 operations"} {
		simulate(t, func(t *testing.T) {
			c := newCluster(t, 0, 2, plain)
			a, _ := c.join(0), c.join(1)
			r, start := a.begin(kind, large(), 1, 0), time.Now()
			a.engine.Free()
			assert.ErrorIs(t, wait(r).Err, ErrLinger)
			<-a.engine.Done()
			assert.ErrorContains(t, a.engine.Err(), want)
			assert.Equal(t, linger, time.Since(start))
		})
	}
}

func TestFinalizeAfterDisconnectNeedsNoPeer(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		a, b := c.join(0), c.join(1)
		wait(a.begin(Send, []byte("1"), 1, 0))
		other := make(chan error)
		go func() { other <- disconnect(t.Context(), b.Context) }()
		require.NoError(t, errors.Join(disconnect(t.Context(), a.Context), <-other))
		c.Pause(1, linger)
		start := time.Now()
		assert.NoError(t, a.engine.Finalize(t.Context()))
		assert.Less(t, time.Since(start), grace)
	})
}

func TestManyOffersShareTheClaims(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		a, b := c.join(0), c.join(1)
		var sends, recvs []Ref
		for range 3 * maxClaims {
			sends = append(sends, b.begin(Send, large(), 0, 0))
		}
		c.Pause(1, time.Second)
		for range sends {
			recvs = append(recvs, a.begin(Recv, large(), 1, 0))
		}
		a.engine.locked(func() { assert.Equal(t, maxClaims, a.engine.peers[1].claims) })
		for _, reqs := range [][]Ref{sends, recvs} {
			_, err := All(t.Context(), reqs, nil, Wait)
			assert.NoError(t, err)
		}
		a.Free()
		b.Free()
		c.checkIdle()
	})
}

func TestFinalizeEndsACollectiveOfLargeSends(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		members := []comm{c.join(0), c.join(1)}
		failures := make(chan error)
		for rank, member := range members {
			k, err := member.BeginCollective()
			require.NoError(t, err)
			go func() {
				spec := k.Send(large(), 1-rank)
				err := member.Do(t.Context(), &spec, new(Status))
				failures <- k.End(err)
			}()
		}
		time.Sleep(settling)
		ctx, stop := context.WithTimeout(t.Context(), linger)
		defer stop()
		for _, member := range members {
			go func() { _ = member.engine.Finalize(ctx) }()
		}
		assert.Error(t, <-failures)
		assert.Error(t, <-failures)
		assert.NoError(t, ctx.Err())
	})
}

func TestDepartedGuestJoinsNoContext(t *testing.T) {
	simulate(t, func(t *testing.T) {
		e := newCluster(t, 0, 1, plain).join(0).engine
		members := []PeerID{0, e.NewGuest()}
		first, err := e.OpenContext(wire.Family{1}, members, Hints{})
		require.NoError(t, err)
		e.Attach(members[1], link.Connection{}, errors.New("unreachable"))
		first.Free()
		_, err = e.OpenContext(wire.Family{2}, members, Hints{})
		assert.ErrorIs(t, err, ErrClosed)
	})
}

func TestBurstLeavesWithNoFurtherCall(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		a, b := c.join(0), c.join(1)
		a.begin(Send, nil, 1, 0)
		time.Sleep(settling) // the engine is now asleep
		for tag := range 5 {
			_, err := a.Start(&Spec{Kind: Send, Rank: 1, Tag: tag})
			require.NoError(t, err)
		}
		synctest.Wait()
		c.Audit()
		assert.NoError(t, wait(b.begin(Recv, nil, 0, 4)).Err)
	})
}

func TestBufferComesBackOnlyAfterTheLinkHasClosed(t *testing.T) {
	simulate(t, func(t *testing.T) {
		slow := plain
		slow.FrameDelay, slow.PieceDelay = standby/4, eternity/10
		c := newCluster(t, 0, 2, slow)
		a, b := c.join(0), c.join(1)
		send, recv := a.begin(Send, large(), 1, 0), b.begin(Recv, large(), 0, 0)
		require.NoError(t, Cancel(send))
		assert.ErrorContains(t, wait(send).Err, "stalled") // and the link objects to an early release
		assert.Error(t, wait(recv).Err)
	})
}

func TestBurstLeavesWhileALoneMemberCopies(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		a, b := c.join(0), c.join(1)
		alone, err := c.engines[0].OpenContext(wire.Family{1}, c.members[:1], Hints{})
		require.NoError(t, err)
		a.begin(Send, nil, 1, 0)
		time.Sleep(settling) // the engine is now asleep
		k, err := alone.BeginCollective()
		require.NoError(t, err)
		copied := make(chan error)
		task, err := k.Go(func(Collective) error { return <-copied })
		require.NoError(t, err)
		for tag := range 5 {
			_, err := a.Start(&Spec{Kind: Send, Rank: 1, Tag: tag})
			require.NoError(t, err)
		}
		assert.NoError(t, wait(b.begin(Recv, nil, 0, 4)).Err)
		close(copied)
		assert.NoError(t, wait(task).Err)
	})
}

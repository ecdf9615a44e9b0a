package rndv

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
)

// The regions of a besieged rank, whose secrets the impostor knows.
var (
	openRegion     = wire.RegionID{Handle: handle(0)}
	readOnlyRegion = wire.RegionID{Handle: handle(1)}
)

func askRecord(kind wire.Kind, ask wire.Ask, data []byte) []byte {
	return record(kind, 0, append(ask.Append(nil), data...))
}

// exposeToImpostor checks, as the test ends, that nothing but the open region was written.
func exposeToImpostor(t *testing.T, target comm) {
	memory := make([]byte, 3*64)
	for i, access := range []link.Access{allAccess, link.AccessRead} {
		r, err := target.engine.Expose(memory[64*(i+1):][:64], access)
		require.NoError(t, err)
		target.engine.locked(func() { r.key.Region.Secret = 0 })
	}
	t.Cleanup(func() {
		clear(memory[64:128])
		assert.Equal(t, make([]byte, len(memory)), memory)
	})
}

// accessImpostor leaves a Get and an atomic, of 8 bytes each, awaiting their answers.
func accessImpostor(t *testing.T, target comm) (pending []Ref) {
	key := wire.Key{Region: openRegion, Size: 8, Access: uint8(allAccess)}
	for _, verb := range []wire.Kind{wire.Get, wire.Add} {
		r, err := target.StartAccess(&Access{Verb: verb, Rank: 2, Key: key, Old: new(int64)}, []Block{{Buf: make([]byte, 8)}})
		require.NoError(t, err)
		pending = append(pending, r)
	}
	time.Sleep(2 * standby)
	return pending
}

func TestAsksBeyondTheLimitAreRefused(t *testing.T) {
	p := New(Config{}).peer(1)
	h, ask := wire.Header{Kind: wire.Get}, wire.Ask{}.Append(nil)
	p.traits.MaxFrame = link.MinFrame
	for range maxAsks {
		require.NoError(t, p.handle(h, ask))
	}
	assert.ErrorContains(t, p.handle(h, ask), "await their answers")
}

func TestAccessesBothWaysShareANarrowLinkWithMessages(t *testing.T) {
	simulate(t, func(t *testing.T) {
		narrow := plain
		narrow.MaxFrame, narrow.Queue, narrow.Mover = link.MinFrame, 1, false
		c := newCluster(t, 0, 2, narrow)
		ranks := []comm{c.join(0), c.join(1)}
		const size = 2 * maxAsks * link.MinFrame
		data := bytes.Repeat(noise[:bulky-1], size/bulky+1)[:size]
		var pending []Ref
		var copies [][]byte
		for me, r := range ranks {
			other, memory := ranks[1-me], append(bytes.Clone(data), make([]byte, size)...)
			region, err := other.engine.Expose(memory, allAccess)
			require.NoError(t, err)
			got, received := make([]byte, size), make([]byte, size)
			for verb, block := range map[wire.Kind]Block{wire.Get: {got, 0}, wire.Put: {data, size}} {
				ref, err := r.StartAccess(&Access{Verb: verb, Rank: 1 - me, Key: region.Key()}, []Block{block})
				require.NoError(t, err)
				pending = append(pending, ref)
			}
			pending = append(pending, r.begin(Send, data, 1-me, 0), other.begin(Recv, received, me, 0))
			copies = append(copies, got, received, memory[size:])
		}
		for _, r := range pending {
			require.NoError(t, wait(r).Err)
		}
		for i, buf := range copies {
			assert.True(t, bytes.Equal(data, buf), "copy %d", i)
		}
	})
}

func TestPutThatHasNotBegunIsCancelled(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := newCluster(t, 0, 2, plain)
		origin, memory := c.join(0), make([]byte, 8)
		region, err := c.engines[1].Expose(memory, allAccess)
		require.NoError(t, err)
		put := &Access{Verb: wire.Put, Rank: 1, Key: region.Key()}
		ctx, cancel := context.WithTimeout(t.Context(), settling)
		defer cancel()
		require.ErrorIs(t, origin.DoAccess(ctx, put, []Block{{Buf: []byte{1, 1}}}), context.DeadlineExceeded)

		c.join(1)
		require.NoError(t, origin.DoAccess(t.Context(), put, []Block{{Buf: []byte{2}, Offset: 1}}))
		assert.Equal(t, []byte{0, 2, 0}, memory[:3])
	})
}

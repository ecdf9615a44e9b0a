package qp

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link/linktest"
)

// TestRandomFloods has every node send to every other, in bursts between idle
// spells, while the fabric stalls at random. The fake fails it on any RNR.
func TestRandomFloods(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 0))
		lab := newLab(t, []personality{roce, roce, noSRQ}[seed%3], Config{SmallestQueues: seed%2 == 0})
		var nodes []*linktest.Node
		var ends []*linktest.End // in pairs
		for range 2 + seed%4 {
			n := lab.node()
			for _, other := range nodes {
				a, b := linktest.Connect(t, n, other)
				ends = append(ends, a, b)
			}
			nodes = append(nodes, n)
		}
		for step := range 2000 {
			busy := ends[(step/200+random.IntN(2))*7%len(ends)]
			switch choice := random.IntN(20); {
			case choice == 0:
				lab.Hold()
			case choice < 4:
				lab.Resume()
			case choice < 12:
				nodes[random.IntN(len(nodes))].Poll()
			case choice < 14:
				ends[random.IntN(len(ends))].Send(8)
			default:
				for range random.IntN(40) {
					busy.Send(1 + random.IntN(300))
				}
			}
		}
		lab.Resume()

		// Notes die down, and then every connection has room.
		for round, busy := 0, true; busy; round++ {
			require.Less(t, round, 100, "seed %d: the link never goes quiet", seed)
			busy = false
			for _, n := range nodes {
				busy = n.Poll() || busy
			}
		}
		for i, e := range ends {
			require.NoError(t, e.Err, "seed %d", seed)
			require.Equal(t, ends[i^1].Sent, e.Received, "seed %d", seed)
			require.True(t, e.Conn.(*conn).hasRoom(), "seed %d: connection %d is stuck", seed, i)
		}
		for _, n := range nodes {
			n.Close()
		}
	}
}

func TestPingPongNeedsNoExtraSends(t *testing.T) {
	const rounds = 200
	for name, lab := range map[string]*lab{
		"SRQ": newLab(t, roce, Config{}), "NoSRQ": newLab(t, noSRQ, Config{}), "Smallest": newLab(t, roce, Config{SmallestQueues: true}),
	} {
		a, b := lab.pair()
		before := lab.Stats()
		for range rounds {
			stream(t, a, b, 1, 8)
			stream(t, b, a, 1, 8)
		}
		after := lab.Stats()
		assert.Equal(t, 2*rounds, after.Sends-before.Sends, name)
		if !lab.config.SmallestQueues {
			assert.Less(t, after.Signalled-before.Signalled, 2*rounds/16, name)
		}
	}
}

func window(e *linktest.End) int { return e.Conn.(*conn).credit.window }

func TestLoansGoToBusyPeersAndComeBack(t *testing.T) {
	lab := newLab(t, roce, Config{})
	centre := lab.node()
	var peers []*linktest.Node
	var from, to [6]*linktest.End
	for i := range from {
		peers = append(peers, lab.node())
		from[i], to[i] = linktest.Connect(t, peers[i], centre)
	}
	// The pool holds two full windows, so each later peer needs an idle one's.
	for i := range from {
		stream(t, from[i], to[i], 400, 8, peers...)
		assert.Equal(t, maxWindow, window(to[i]), "peer %d", i)
	}

	// Peers that are all busy share it.
	for range 100 {
		for i := range from {
			stream(t, from[i], to[i], 8, 8, peers...)
		}
	}
	for i := range to {
		assert.Greater(t, window(to[i]), defaultSizes.reserve, "peer %d", i)
	}

	cut(t, to[1:]...)
	bank := &to[0].Conn.(*conn).inbox.bank
	assert.Equal(t, defaultSizes.lent, bank.lendable+to[0].Conn.(*conn).credit.loan)
	assert.Equal(t, to[0].Conn.(*conn).credit.promised, bank.promised)
}

func TestOverspendingPeerLosesOnlyItsConnection(t *testing.T) {
	lab := newLab(t, roce, Config{})
	centre := lab.node()
	rogue, victim := linktest.Connect(t, lab.node(), centre)
	honest, other := linktest.Connect(t, lab.node(), centre)
	rogue.Conn.(*conn).credit.credits += 2
	for range defaultSizes.reserve + 1 {
		require.True(t, rogue.Send(8))
	}
	require.NoError(t, centre.Await(func() bool { return victim.Err != nil }))
	assert.ErrorIs(t, victim.Err, errCredits)
	assert.Len(t, victim.Received, defaultSizes.reserve)
	stream(t, honest, other, 200, 8)
}

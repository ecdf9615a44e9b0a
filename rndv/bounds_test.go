package rndv

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// Rank 1 seems to send these records for ever, and to read nothing.
func TestEndlessRecordsEndTheConnection(t *testing.T) {
	if rxetest.InVM() {
		t.Skip("the bounds involve no link")
	}
	bind := func(id wire.Channel, ordinal uint64) []byte {
		return wire.Header{Kind: wire.Bind, Channel: id}.Append(nil, wire.Name{Family: wire.Family{9}, Ordinal: ordinal}.Append(nil))
	}
	for name, c := range map[string]struct {
		record func(i uint64) []byte
		lawful uint64
		want   string
	}{
		"numbers":  {func(i uint64) []byte { return bind(wire.Channel(i), 0) }, maxChannels, "communicators"},
		"contexts": {func(i uint64) []byte { return bind(0, i) }, maxChannels, "communicators"},
		"flushes":  {func(i uint64) []byte { return record(wire.Flush, i, nil) }, maxNotes / wire.HeaderSize, "unread"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T) {
				cluster := newCluster(t, 0, 2, plain)
				target := cluster.join(0)
				cluster.join(1)
				waiting := target.begin(Recv, nil, 1, 0)
				target.engine.locked(func() {
					p := target.engine.peers[1]
					for i := range c.lawful {
						(*sink)(p).Frame(c.record(i))
					}
					assert.NoError(t, p.violation)
					(*sink)(p).Frame(c.record(c.lawful))
				})
				assert.ErrorContains(t, wait(waiting).Err, c.want)
			})
		})
	}
}

func TestRevokedContextsGoOnceEveryMemberIsTold(t *testing.T) {
	simulate(t, func(t *testing.T) {
		cluster := newCluster(t, 0, 2, plain)
		quitter, late := cluster.join(0).engine, cluster.join(1).engine
		giveUp := func() (kept int) {
			c, err := cluster.open(0, 1, 0)
			require.NoError(t, err)
			k, err := c.BeginCollective()
			require.NoError(t, err)
			_ = k.End(context.Canceled)
			c.Free()
			time.Sleep(2 * standby)
			quitter.locked(func() {
				kept = len(quitter.revoked)
				assert.Equal(t, []int{1 + kept, 1 + kept}, []int{quitter.opened, len(quitter.contexts)})
			})
			return kept
		}
		for i := range patientRevocations {
			require.Equal(t, i+1, giveUp(), "rank 1 is not connected")
		}
		require.Zero(t, giveUp(), "rank 1 has been called")
		require.Zero(t, giveUp())

		for range patientRevocations + 2 {
			c, err := cluster.open(1, 1, 0)
			require.NoError(t, err)
			_, err = c.BeginCollective()
			require.ErrorIs(t, err, ErrCommFailed)
			c.Free()
		}
		late.locked(func() {
			assert.Len(t, late.contexts, 1)
			assert.Empty(t, late.peers[0].early)
		})
	})
}

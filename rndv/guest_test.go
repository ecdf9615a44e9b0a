package rndv

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/loop"
)

type noNetwork struct{}

func (noNetwork) Connect(PeerID) {}
func (noNetwork) Close(error)    {}

// hostGuests returns an engine that can reach nobody but its guests.
func hostGuests(t *testing.T, strangers bool) (*Engine, *loop.Link) {
	sleeper, err := link.NewSleeper()
	require.NoError(t, err)
	e := New(Config{Sleeper: sleeper, Strangers: strangers, Linger: linger, Grace: grace, Released: func() error { return nil }})
	mirror := loop.Open(e.Host())
	e.Start([]link.Link{mirror}, func() Network { return noNetwork{} })
	t.Cleanup(func() {
		e.Abort("the test is over", nil)
		<-e.Done()
	})
	return e, mirror
}

func TestStreamsUseUpNoCommunicators(t *testing.T) {
	e, mirror := hostGuests(t, true)
	s, err := e.OpenStream(mirror.Connection())
	require.NoError(t, err)
	require.NoError(t, s.Close())
	e.locked(func() { assert.Zero(t, e.opened) })
}

var errDied = errors.New("it died")

func TestTeardownReportsUnseenFailuresToAGuest(t *testing.T) {
	for name, detach := range map[string]bool{"request freed": true, "request never completed": false} {
		t.Run(name, func(t *testing.T) {
			e, _ := hostGuests(t, false)
			guest := e.NewGuest()
			c, err := e.OpenContext(wire.Family{1}, []PeerID{0, guest}, Hints{})
			require.NoError(t, err)
			r, err := c.Start(&Spec{Kind: Send, Rank: 1})
			require.NoError(t, err)
			if detach {
				require.NoError(t, Free(r))
			}
			c.Free()
			e.Attach(guest, link.Connection{}, errDied)
			assert.ErrorIs(t, e.Finalize(t.Context()), errDied)
		})
	}
}

// What the other members of a freed context send must be refused, not stored.
func TestFreedContextStaysFreedWhenAGuestLeaves(t *testing.T) {
	e, _ := hostGuests(t, false)
	first, second := e.NewGuest(), e.NewGuest()
	withRank, err := e.OpenContext(wire.Family{1}, []PeerID{0, first, 1}, Hints{})
	require.NoError(t, err)
	withGuest, err := e.OpenContext(wire.Family{2}, []PeerID{0, first, second}, Hints{})
	require.NoError(t, err)
	withRank.Free()
	withGuest.Free()

	e.Attach(first, link.Connection{}, errDied)
	e.locked(func() {
		assert.True(t, e.contextNamed(withRank.name).retired)
		assert.True(t, e.contextNamed(withGuest.name).retired)
	})
	e.Attach(second, link.Connection{}, errDied)
	e.locked(func() { assert.NotContains(t, e.families, withGuest.name.Family) })
}

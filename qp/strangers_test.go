package qp

import (
	"context"
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

// accessLog is a system that gathers all the access that its memory is given.
type accessLog struct {
	adapter.System
	granted *verbs.Access
}

type loggedDevice struct {
	adapter.Device
	granted *verbs.Access
}

type loggedPD struct {
	adapter.PD
	granted *verbs.Access
}

func (l accessLog) Open(name string) (adapter.Device, error) {
	d, err := l.System.Open(name)
	return loggedDevice{d, l.granted}, err
}

func (d loggedDevice) AllocPD() (adapter.PD, error) {
	pd, err := d.Device.AllocPD()
	return loggedPD{pd, d.granted}, err
}

func (pd loggedPD) RegisterMemory(buf []byte, access verbs.Access) (adapter.MR, error) {
	*pd.granted |= access
	return pd.PD.RegisterMemory(buf, access)
}

func TestStrangersGetNoRemoteAccess(t *testing.T) {
	lab := newLab(t, roce, Config{Strangers: true})
	var granted verbs.Access
	watched := linktest.MustOpen(t, func(host link.Host) (link.Link, error) {
		return Open(host, Config{Strangers: true, System: accessLog{lab.Host(lab.RoCE()), &granted}})
	})
	a, b := linktest.Connect(t, watched, lab.node())
	stream(t, a, b, 100, maxFrame)
	stream(t, b, a, 100, maxFrame)

	assert.Equal(t, verbs.AccessLocalWrite, granted)
	assert.NotImplements(t, (*link.Mover)(nil), a.Conn)
	assert.Zero(t, watched.Link.(*rcLink).domains[0].probeTarget())
	assert.Zero(t, lab.Stats().Writes+lab.Stats().Reads)
}

func TestStrangersProveThePathToo(t *testing.T) {
	fabric, config := newFabric(t), Config{Strangers: true}
	server := nodeOn(t, adapters{roce}.host(fabric), config)
	a, b := linktest.Connect(t, server, nodeOn(t, adapters{roce.with(narrow), roce}.host(fabric), config))
	assert.Contains(t, b.Conn.Traits().Path, "mlx5_1:1")

	_, _, err := linktest.Dial(server, nodeOn(t, adapters{roce.with(narrow)}.host(fabric), config))
	require.ErrorContains(t, err, "TCP reaches the peer but RoCE does not")
	require.NoError(t, server.Await(func() bool { return server.Link.(*rcLink).hubs[0].guests == 1 }))
	stream(t, b, a, 100, maxFrame)
}

// interrupted is a handshake that runs a function in place of one of its swaps.
type interrupted struct {
	link.Handshake
	swapsLeft int
	instead   func() error
}

func (h *interrupted) Swap(ctx context.Context, mine link.Endpoint) (link.Endpoint, error) {
	if h.swapsLeft--; h.swapsLeft < 0 {
		return link.Endpoint{}, h.instead()
	}
	return h.Handshake.Swap(ctx, mine)
}

func TestDeviceFailureInAStrangersHandshakeLeavesNothing(t *testing.T) {
	lab := newLab(t, roce, Config{Strangers: true})
	server, client := lab.node(), lab.node()
	leader, follower := linktest.Handshakes()
	defer leader.Close()
	defer follower.Close()
	var dialling sync.WaitGroup
	defer dialling.Wait()
	defer leader.Done()
	dialling.Go(func() { _, _ = client.Link.Connect(t.Context(), follower) })

	// The ports and the greetings have been swapped, and the queue pair is active.
	_, err := server.Link.Connect(t.Context(), &interrupted{leader, 2, func() error {
		h := server.Link.(*rcLink).hubs[0]
		systemOf(server).Crash()
		linktest.Spin(t, func() (givenUp bool) {
			server.Do(func() { givenUp = h.broken != nil && !h.abandoning })
			return givenUp
		}, server)
		return io.EOF
	}})
	require.ErrorIs(t, err, io.EOF)
	for range 10 {
		server.Poll()
	}
	assert.Zero(t, systemOf(server).Resources())
}

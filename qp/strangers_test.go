package qp

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/qp/fake"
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
	fabric, config := fake.NewFabric(t), Config{Strangers: true}
	server := nodeOn(t, adapters{roce}.host(fabric), config)
	a, b := linktest.Connect(t, server, nodeOn(t, adapters{roce.with(narrow), roce}.host(fabric), config))
	assert.Contains(t, b.Conn.Traits().Path, "mlx5_1:1")

	_, _, err := linktest.Dial(server, nodeOn(t, adapters{roce.with(narrow)}.host(fabric), config))
	require.ErrorContains(t, err, "TCP reaches the peer but RoCE does not")
	require.NoError(t, server.Await(func() bool { return server.Link.(*rcLink).hubs[0].guests == 1 }))
	stream(t, b, a, 100, maxFrame)
}

package fake_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/qp"
	"github.com/ibex-rdma/ibex/qp/fake"
)

func TestOpeningExample(t *testing.T) {
	fabric := fake.NewFabric(t)
	open := func(engine link.Host) link.Link {
		rc, err := qp.Open(engine, qp.Config{System: fabric.Host(fabric.RoCE())}) // or fabric.InfiniBand()
		require.NoError(t, err)
		return rc
	}
	a, b := linktest.Connect(t, linktest.NewNode(t, open), linktest.NewNode(t, open))

	a.Send(8)
	linktest.Spin(t, func() bool { return len(b.Received) == 1 }, a.Node, b.Node)
	require.NoError(t, b.Err)
}

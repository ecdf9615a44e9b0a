package qp

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

func TestConformanceOnRXE(t *testing.T) {
	device := rxetest.Device(t)
	linktest.Run(t, func(t *testing.T, host link.Host) link.Link {
		l, err := Open(host, Config{Device: device})
		require.NoError(t, err)
		return l
	})
}

package hosts

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// Other links are allowed and would work, but a named device is mandatory.
func TestMisspelledDeviceFailsInit(t *testing.T) {
	device := rxetest.Device(t)
	t.Setenv("IBEX_LINK", "shm,rc,tcp")
	t.Setenv("IBEX_DEVICE", "rex0")
	_, err := session.Init(t.Context(), session.Options{})
	require.Error(t, err)
	require.Regexp(t, `no RDMA device named "rex0": choose one of .*`+device, err.Error())
}

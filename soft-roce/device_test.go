package softroce_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// statusInGuest skips a test that would otherwise change a real machine.
func statusInGuest(t *testing.T) []softroce.Device {
	if !rxetest.InVM() || os.Geteuid() != 0 {
		t.Skip("this test changes its machine, so it runs only as root in a guest")
	}
	return status(t)
}

func status(t *testing.T) []softroce.Device {
	devices, err := softroce.Status(t.Context())
	require.NoError(t, err)
	return devices
}

func TestUpAndDown(t *testing.T) {
	before := statusInGuest(t)
	require.Equal(t, []softroce.Device{{Name: "rxe0", Interface: "eth0"}}, before)

	added := softroce.Device{Name: "rxe1", Interface: softroce.PrivateInterface}
	for range 2 {
		device, err := softroce.Up(t.Context(), "")
		require.NoError(t, err)
		assert.Equal(t, added, device)
	}
	assert.Equal(t, []softroce.Device{before[0], added}, status(t))

	link, err := netlink.LinkByName(softroce.PrivateInterface)
	require.NoError(t, err)
	require.NoError(t, netlink.LinkSetDown(link))
	assert.ErrorContains(t, status(t)[1].Fault, "not active")

	for _, want := range [][]softroce.Device{{added}, nil} {
		removed, err := softroce.Down("")
		require.NoError(t, err)
		assert.Equal(t, want, removed)
	}
	assert.Equal(t, before, status(t))
	assert.NoDirExists(t, "/sys/class/net/"+softroce.PrivateInterface+"/")
}

func TestAFailedUpLeavesNothingBehind(t *testing.T) {
	before := statusInGuest(t)
	_, err := softroce.Up(t.Context(), "misspelt0")
	assert.ErrorContains(t, err, `no network interface is named "misspelt0"`)

	down := &netlink.Dummy{Name: "down0"}
	require.NoError(t, netlink.LinkAdd(down))
	defer func() { assert.NoError(t, netlink.LinkDel(down)) }()
	_, err = softroce.Up(t.Context(), down.Name)
	assert.ErrorContains(t, err, "bring its interface up")
	assert.Equal(t, before, status(t))
}

func TestHostModeNeverBootsAVM(t *testing.T) {
	if len(status(t)) > 0 {
		t.Skip("this host has an rxe device")
	}
	err := softroce.Run(t.Context(), softroce.Options{Mode: softroce.ModeHost}, "true")
	assert.ErrorIs(t, err, softroce.ErrNoDevice)
	assert.ErrorContains(t, err, "softroce up")
}

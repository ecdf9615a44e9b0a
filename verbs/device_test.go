package verbs_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
	"github.com/ibex-rdma/ibex/verbs"
)

func TestDiscoveryAgreesWithSysfs(t *testing.T) {
	r := newRig(t)
	attr := r.device.Attr()
	sysfs := func(format string, args ...any) string {
		return strings.TrimSpace(string(must(os.ReadFile(filepath.Join("/sys/class/infiniband", attr.Name, fmt.Sprintf(format, args...))))))
	}
	require.Contains(t, must(verbs.Devices()), attr.Name)
	require.Equal(t, sysfs("node_guid"), attr.GUID.String())
	require.True(t, attr.Software)
	require.Equal(t, verbs.TransportIB, attr.Transport)
	require.Equal(t, verbs.AtomicHCA, attr.Atomics)
	require.Equal(t, 1, attr.Ports)
	for _, limit := range []int{attr.MaxSRQ, attr.MaxSRQWR, attr.MaxCQE, attr.MaxQPWR, attr.MaxQPRdAtom, attr.MaxQPInitRdAtom, attr.CompVectors} {
		require.Positive(t, limit)
	}

	require.Equal(t, verbs.PortActive, r.port.State)
	require.Equal(t, sysfs("ports/1/link_layer"), r.port.LinkLayer.String())
	require.GreaterOrEqual(t, r.port.MaxMsgSize, uint32(8<<20))
	keys := must(r.device.PKeys(1))
	require.Equal(t, sysfs("ports/1/pkeys/0"), fmt.Sprintf("%#x", keys[0]))
	require.True(t, keys[0].FullMember())
	require.EqualValues(t, 0x7fff, keys[0].Partition())

	for _, entry := range must(r.device.GIDs(1)) {
		require.Equal(t, netip.MustParseAddr(sysfs("ports/1/gids/%d", entry.Index)).String(), entry.GID.String())
		require.Equal(t, sysfs("ports/1/gid_attrs/types/%d", entry.Index), entry.Type.String())
		require.Equal(t, sysfs("ports/1/gid_attrs/ndevs/%d", entry.Index), entry.Netdev)
		require.Less(t, r.port.ActiveMTU.Bytes(), must(net.InterfaceByName(entry.Netdev)).MTU)
	}

	for _, name := range []string{"", " " + attr.Name + "\n"} {
		require.NoError(t, must(verbs.Open(name)).Close())
	}
}

// These steps need a device that nobody else uses, and end by removing it.
func TestOnADeviceOfItsOwn(t *testing.T) {
	vmtest.Run(t, softroce.Options{}, func(int) {
		t.Run("resources", testResourcesAreCountedAndReleased)
		t.Run("counters", testCountersFollowTraffic)
		t.Run("addresses", testGIDTableFollowsAddresses)
		t.Run("removal", testClosingLetsTheDeviceBeRemoved)
	})
}

func testResourcesAreCountedAndReleased(t *testing.T) {
	name := must(verbs.Devices())[0]
	before := must(verbs.ReadResources(name))
	e := newEverything(t)
	require.Equal(t, verbs.Resources{
		Contexts: before.Contexts + 1, PDs: before.PDs + 1, MRs: before.MRs + 1, CQs: before.CQs + 1, SRQs: before.SRQs + 1, QPs: before.QPs + 1,
	}, must(verbs.ReadResources(name)))

	// With the device still open, it is not the kernel that cleans up.
	require.NoError(t, e.rig.pd.Close())
	require.NoError(t, e.channel.Close())
	before.Contexts++
	require.Equal(t, before, must(verbs.ReadResources(name)))
	requireError(t, second(verbs.ReadResources("absent0")), verbs.ErrNoDevice)
}

func testCountersFollowTraffic(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	received := func() uint64 { return must(verbs.ReadCounters(r.device.Name(), 1))["rdma_recvs"] }
	want := received() + 3
	b.recv(make([]verbs.RecvWR, 3)...)
	a.send(make([]verbs.SendWR, 3)...)
	require.Eventually(t, func() bool { return received() == want }, patience, 20*time.Millisecond)
	requireError(t, second(verbs.ReadCounters("absent0", 1)), os.ErrNotExist, "absent0")
}

// awaitEvent skips events of other types.
func (r *rig) awaitEvent(want verbs.EventType) verbs.AsyncEvent {
	for {
		if event := must(r.device.WaitAsyncEvent(r.ctx)); event.Type == want {
			return event
		}
	}
}

func testGIDTableFollowsAddresses(t *testing.T) {
	r := newRig(t)
	before := must(r.device.GIDs(1))
	netdev := must(netlink.LinkByName(before[0].Netdev))
	hole, kept := must(netlink.ParseAddr("198.51.100.1/32")), must(netlink.ParseAddr("198.51.100.2/32"))
	for _, change := range []func() error{
		func() error { return netlink.AddrAdd(netdev, hole) },
		func() error { return netlink.AddrAdd(netdev, kept) },
		func() error { return netlink.AddrDel(netdev, hole) },
	} {
		require.NoError(t, change())
		require.Equal(t, verbs.AsyncEvent{Type: verbs.EventGIDChange, Port: 1}, r.awaitEvent(verbs.EventGIDChange))
	}
	require.Equal(t, append(before, verbs.GIDEntry{
		Index: verbs.GIDIndex(len(before) + 1), GID: netip.MustParseAddr("198.51.100.2").As16(), Type: verbs.GIDTypeRoCEv2, Netdev: before[0].Netdev,
	}), must(r.device.GIDs(1)))

	require.NoError(t, netlink.LinkSetDown(netdev))
	require.EqualValues(t, 1, r.awaitEvent(verbs.EventPortError).Port)
	require.Equal(t, verbs.PortDown, must(r.device.Port(1)).State)
	require.NoError(t, netlink.LinkSetUp(netdev))
	require.EqualValues(t, 1, r.awaitEvent(verbs.EventPortActive).Port)
}

// rxe gives no notice of its removal, but waits until its last user has closed.
func testClosingLetsTheDeviceBeRemoved(t *testing.T) {
	device := newEverything(t).rig.device
	removed := inBackground(func() error { return netlink.RdmaLinkDel(device.Name()) })
	require.NoError(t, device.Close())
	require.NoError(t, <-removed)
	requireError(t, second(verbs.Devices()), verbs.ErrNoDevice, "softroce run")
}

//go:build !race

package faults

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/ibex-rdma/ibex/session"
	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
	"github.com/ibex-rdma/ibex/verbs"
)

// The test has a VM to itself, as it takes the device away. Rank 0 is in a
// transfer with another process, and a second session has a rank that only waits.
func TestDeletedDeviceFailsItsWaiters(t *testing.T) {
	t.Parallel()
	vmtest.Run(t, softroce.Options{}, func(int) {
		if os.Geteuid() != 0 {
			t.Skip("only root can delete its guest's device")
		}
		for _, name := range []string{"IBEX_RANK", "IBEX_SIZE", "IBEX_ROOT", "IBEX_JOB_KEY"} {
			require.NoError(t, os.Unsetenv(name)) // the test makes its own job
		}
		device, j, ctx := rxetest.Device(t), newJob(t, "rc", 3), patient(t)
		before := bestGID(t, device)
		s := &scene{t: t, ctx: ctx, victim: j.spawn(t, "relay large"), ranks: j.open(t)}
		relaying(large)(s)
		quiet := j.open(t)
		must(quiet[0].Route(ctx, 1))(t)
		waiting := must(quiet[0].Irecv(nil, 1, 0))(t)

		began := time.Now()
		deleted := background(func() error { return netlink.RdmaLinkDel(device) })
		for _, wait := range s.doomed {
			requireBlames(t, wait(), dead)
		}
		_, err := waiting.Wait(ctx)
		requireBlames(t, err, 1)
		assert.ErrorContains(t, err, "rxe0: device failed or was removed")
		t.Logf("the waiters failed after %v", time.Since(began))
		require.NoError(t, deleted(), "no session has ended, yet all let go of the device")
		t.Logf("the deletion returned after %v", time.Since(began))
		require.ErrorIs(t, errorOf(session.Init(ctx, j.Options)), verbs.ErrNoDevice)

		restoreAtAnotherIndex(t, device, before)
		again := j.open(t)
		other := background(func() error { return swap(ctx, again[1].Comm, 0, large, 1) })
		require.NoError(t, swap(ctx, again[0].Comm, 1, large, 1))
		require.NoError(t, other())
		require.NoError(t, again[0].session.Finalize(ctx))
	})
}

func bestGID(t *testing.T, name string) verbs.GIDEntry {
	device := must(verbs.Open(name))(t)
	defer device.Close()
	best, _ := verbs.BestGID(must(device.GIDs(1))(t))
	return best
}

// restoreAtAnotherIndex brings the device back with a hole where its address was. The kernel
// fills the table in the background, so each address is seen there before the next step.
func restoreAtAnotherIndex(t *testing.T, name string, old verbs.GIDEntry) {
	netdev := must(netlink.LinkByName(old.Netdev))(t)
	address, filler := must(netlink.AddrList(netdev, netlink.FAMILY_V4))(t)[0], must(netlink.ParseAddr("198.51.100.1/32"))(t)
	require.NoError(t, netlink.AddrDel(netdev, &address))
	require.NoError(t, netlink.RdmaLinkAdd(name, "rxe", old.Netdev))
	device := must(verbs.Open(name))(t)
	defer device.Close()
	awaitListed := func(a *netlink.Addr, want bool) {
		for ctx := patient(t); ; time.Sleep(10 * time.Millisecond) {
			table := must(device.GIDs(1))(t)
			if slices.ContainsFunc(table, func(e verbs.GIDEntry) bool { return a.IP.Equal(e.GID[:]) }) == want {
				return
			}
			require.NoError(t, ctx.Err(), "the table did not follow %v: %v", a, table)
		}
	}
	for _, a := range []*netlink.Addr{filler, &address} {
		require.NoError(t, netlink.AddrAdd(netdev, a))
		awaitListed(a, true)
	}
	require.NoError(t, netlink.AddrDel(netdev, filler))
	awaitListed(filler, false)
	table := must(device.GIDs(1))(t)
	now, _ := verbs.BestGID(table)
	require.Equal(t, old.GID, now.GID)
	require.NotEqual(t, old.Index, now.Index, "the table is %v", table)
}

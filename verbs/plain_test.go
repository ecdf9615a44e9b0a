package verbs_test

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/verbs"
)

// The tests here need no device.

func gid(text string) verbs.GID { return netip.MustParseAddr(text).As16() }

func TestGIDRanking(t *testing.T) {
	want := []verbs.GIDEntry{
		{Index: 7, GID: gid("192.0.2.1"), Type: verbs.GIDTypeRoCEv2, Netdev: "eth0"},
		{Index: 9, GID: gid("192.0.2.2"), Type: verbs.GIDTypeRoCEv2, Netdev: "eth0"},
		{Index: 5, GID: gid("2001:db8::1"), Type: verbs.GIDTypeRoCEv2, Netdev: "eth0"},
		{Index: 1, GID: gid("fe80::1"), Type: verbs.GIDTypeRoCEv2, Netdev: "eth0"},
		{Index: 3, GID: gid("169.254.0.1"), Type: verbs.GIDTypeRoCEv2, Netdev: "eth0"},
		{Index: 0, GID: gid("192.0.2.1"), Type: verbs.GIDTypeRoCEv1, Netdev: "eth0"},
		{Index: 2, GID: gid("192.0.2.3"), Type: verbs.GIDTypeRoCEv2},
	}
	table := slices.Clone(want)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(table), func(i, j int) { table[i], table[j] = table[j], table[i] })
	require.Equal(t, want, verbs.RankGIDs(table))
	best, ok := verbs.BestGID(table)
	require.True(t, ok)
	require.Equal(t, want[0], best)
	_, ok = verbs.BestGID(nil)
	require.False(t, ok)
}

func TestPathIsGlobalOnlyWhereItMustBe(t *testing.T) {
	source := verbs.GIDEntry{Index: 2, GID: gid("fe80::1")}
	near, far := gid("fe80::2"), gid("fec0::2")
	infiniBand := verbs.PortAttr{Number: 1, LinkLayer: verbs.InfiniBand}
	local := verbs.Path{Port: 1, DestLID: 7}
	global := func(dest verbs.GID) verbs.Path {
		return verbs.Path{Port: 1, DestLID: 7, Global: true, SourceGID: 2, DestGID: dest, HopLimit: 255}
	}
	require.Equal(t, local, infiniBand.PathTo(source, 7, near))
	require.Equal(t, local, infiniBand.PathTo(source, 7, verbs.GID{}))
	require.Equal(t, global(far), infiniBand.PathTo(source, 7, far))
	require.Equal(t, global(near), verbs.PortAttr{Number: 1, LinkLayer: verbs.InfiniBand, GRHRequired: true}.PathTo(source, 7, near))
	require.Equal(t, global(near), verbs.PortAttr{Number: 1, LinkLayer: verbs.Ethernet}.PathTo(source, 7, near))
}

func TestRegionAcceptsExactlyItsOwnSlices(t *testing.T) {
	const start, stop = 3, 7
	memory := make([]byte, 10)
	region := verbs.RegionOf(memory[start:stop], 1, 2)
	for low := range memory {
		for high := low + 1; high <= len(memory); high++ {
			sge, sgeErr := region.SGE(memory[low:high])
			remote, remoteErr := region.Remote(memory[low:high])
			if low < start || high > stop {
				requireError(t, sgeErr, syscall.EINVAL)
				requireError(t, remoteErr, syscall.EINVAL)
				continue
			}
			addr := region.Addr + uint64(low-start)
			require.Equal(t, verbs.SGE{Addr: addr, Length: uint32(high - low), LKey: 1}, must(sge, sgeErr))
			require.Equal(t, verbs.RemoteAddr{Addr: addr, RKey: 2}, must(remote, remoteErr))
		}
	}
	require.Zero(t, must(region.SGE(nil)))
	require.Equal(t, verbs.RemoteAddr{Addr: region.Addr, RKey: 2}, must(region.Remote(nil)))

	whole := must(region.SGE(memory[start:stop]))
	require.Equal(t, must(region.SGE(memory[start+1:start+3])), whole.Slice(1, 3))
	for _, bounds := range [][2]int{{-1, 1}, {2, 1}, {0, stop - start + 1}} {
		require.Panics(t, func() { whole.Slice(bounds[0], bounds[1]) })
	}
}

func TestValuesPrintLegibly(t *testing.T) {
	for want, got := range map[string]string{
		"256":                       verbs.MTU256.String(),
		"4096":                      verbs.MTU4096.String(),
		"0":                         verbs.MTU(6).String(),
		"state 9":                   verbs.QPState(9).String(),
		"status 99":                 verbs.Status(99).String(),
		"transport -1":              verbs.Transport(-1).String(),
		"::ffff:192.0.2.1":          gid("192.0.2.1").String(),
		"QP 5: fatal error":         verbs.AsyncEvent{Type: verbs.EventQPFatal, QPN: 5}.String(),
		"port 1: GID table changed": verbs.AsyncEvent{Type: verbs.EventGIDChange, Port: 1}.String(),
		"event 99":                  verbs.AsyncEvent{Type: 99}.String(),
	} {
		require.Equal(t, want, got)
	}
}

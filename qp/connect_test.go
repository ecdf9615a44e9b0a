package qp

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/qp/fake"
	"github.com/ibex-rdma/ibex/verbs"
)

// at is a RoCE v2 adapter with just these addresses, from GID index 5 on.
func at(ips ...string) personality {
	return roce.with(func(a *fake.Adapter) {
		a.Port.GIDs = nil
		for i, ip := range ips {
			a.Port.GIDs = append(a.Port.GIDs, verbs.GIDEntry{
				Index: verbs.GIDIndex(5 + i), GID: fake.GID(ip), Type: verbs.GIDTypeRoCEv2, Netdev: "net" + ip,
			})
		}
	})
}

func far(a *fake.Adapter)       { a.Far = true }
func narrow(a *fake.Adapter)    { a.Port.WireBytes = 1024 }
func down(a *fake.Adapter)      { a.Port.State = verbs.PortDown }
func forbidden(a *fake.Adapter) { a.OpenError = errors.New("permission denied") }
func iWARP(a *fake.Adapter)     { a.Transport = verbs.TransportIWARP }

func pkeys(keys ...verbs.PKey) personality {
	return infiniBand.with(func(a *fake.Adapter) { a.Port.PKeys = keys })
}

type adapters []personality

func (kinds adapters) host(fabric *fake.Fabric) *fake.Host {
	var made []*fake.Adapter
	for _, kind := range kinds {
		made = append(made, kind(fabric))
	}
	return fabric.Host(made...)
}

func TestOpenExplainsWhatIsWrong(t *testing.T) {
	for _, c := range []struct {
		adapters
		Config
		want string
	}{
		{nil, Config{}, "no RDMA device"},
		{adapters{roce, roce}, Config{Device: "mlx5_o"}, `named "mlx5_o": choose one of mlx5_0, mlx5_1`},
		{adapters{roce}, Config{Device: "mlx5_0:2"}, "no port 2: choose one from 1 to 1"},
		{adapters{roce}, Config{Device: "mlx5_0:x"}, "write it as mlx5_0"},
		{adapters{roce.with(down), roce}, Config{Device: "mlx5_0"}, "mlx5_0:1: the port is down"},
		{adapters{roce.with(forbidden), roce.with(iWARP)}, Config{}, "mlx5_0: permission denied; mlx5_1: it is an iWARP device"},
		{adapters{infiniBand.with(func(a *fake.Adapter) { a.Port.State = verbs.PortInit })}, Config{}, "subnet manager"},
		{adapters{at()}, Config{}, "give its interface an IP address"},
		{adapters{at("10.0.0.1")}, Config{GIDIndex: new(0)}, "choose from [5: RoCE v2 10.0.0.1 net10.0.0.1]"},
		{adapters{infiniBand}, Config{Interface: "eth0"}, "no GID has the index and interface"},
		{adapters{infiniBand}, Config{PKey: 0x8001}, "not in partition 0x8001: choose from [0x7fff 0xffff]"},
		{adapters{roce}, Config{ServiceLevel: 16}, "service level is 16: it must be from 0 to 15"},
	} {
		system := c.host(newFabric(t))
		c.System = system
		_, err := Open(linktest.NewHost(t), c.Config)
		assert.ErrorContains(t, err, c.want)
		assert.Zero(t, system.Resources())
	}
}

func TestPathChoice(t *testing.T) {
	onlyV1 := roce.with(func(a *fake.Adapter) {
		a.Port.GIDs = slices.DeleteFunc(a.Port.GIDs, func(e verbs.GIDEntry) bool { return e.Type == verbs.GIDTypeRoCEv2 })
	})
	for name, c := range map[string]struct {
		a, b   adapters
		config Config // a's
		want   string // a's path
		warns  bool
	}{
		"RoCE":         {a: adapters{roce}, b: adapters{roce}, want: "mlx5_0:1, RoCE v2, MTU 4096"},
		"only v1":      {a: adapters{roce}, b: adapters{onlyV1}, want: "RoCE v1"},
		"only IPv6":    {a: adapters{at("10.0.0.1"), at("fd00::1")}, b: adapters{at("fe80::2", "fd00::2")}, want: "mlx5_1:1"},
		"smaller MTU":  {a: adapters{roce}, b: adapters{roce.with(narrow).with(func(a *fake.Adapter) { a.Port.ActiveMTU = verbs.MTU1024 })}, want: "MTU 1024"},
		"unusable":     {a: adapters{roce.with(forbidden), roce.with(iWARP), roce.with(down), roce}, b: adapters{roce}, want: "mlx5_3:1"},
		"InfiniBand":   {a: adapters{roce, infiniBand}, b: adapters{infiniBand, roce}, want: "mlx5_1:1, InfiniBand"},
		"IB router":    {a: adapters{infiniBand}, b: adapters{infiniBand.with(func(a *fake.Adapter) { a.Port.GIDs[0].GID[7] = 1 })}, want: "InfiniBand"},
		"GRH there":    {a: adapters{infiniBand}, b: adapters{infiniBand.with(func(a *fake.Adapter) { a.Port.GRHRequired = true })}, want: "InfiniBand"},
		"partition":    {a: adapters{pkeys(0x7fff, 0x8002, 0x0003)}, b: adapters{pkeys(0x8003, 0x7fff)}, want: "InfiniBand"},
		"subnet":       {a: adapters{at("10.0.1.1"), at("10.0.2.1").with(far)}, b: adapters{at("10.0.2.2")}, want: "mlx5_1:1"},
		"routed":       {a: adapters{at("fe80::1"), at("10.0.1.1")}, b: adapters{at("fe80::2", "10.0.2.2")}, want: "mlx5_1:1"},
		"NUMA":         {a: adapters{roce.with(far), roce}, b: adapters{roce}, want: "mlx5_1:1"},
		"next pair":    {a: adapters{roce.with(narrow), roce}, b: adapters{roce, roce}, want: "mlx5_1:1", warns: true},
		"named device": {a: adapters{roce, roce}, b: adapters{roce}, config: Config{Device: " MLX5_1 : 1 "}, want: "mlx5_1:1"},
		"named index":  {a: adapters{roce}, b: adapters{roce}, config: Config{GIDIndex: new(0)}, want: "RoCE v1"},
		"named netdev": {a: adapters{roce, roce}, b: adapters{roce}, config: Config{Interface: "eth2"}, want: "mlx5_1:1"},
		"named IPoIB":  {a: adapters{infiniBand, infiniBand}, b: adapters{infiniBand}, config: Config{Interface: "ib1"}, want: "mlx5_1:1"},
		"named pkey":   {a: adapters{infiniBand, pkeys(0x8005)}, b: adapters{pkeys(0xffff, 5)}, config: Config{PKey: 5}, want: "mlx5_1:1"},
	} {
		t.Run(name, func(t *testing.T) {
			fabric := newFabric(t)
			var log bytes.Buffer
			c.config.Logger = slog.New(slog.NewTextHandler(&log, nil))
			m, n := nodeOn(t, c.a.host(fabric), c.config), nodeOn(t, c.b.host(fabric), Config{})
			a, b := linktest.Connect(t, m, n)
			b2, a2 := linktest.Connect(t, n, m) // with the other end leading
			assert.Contains(t, a.Conn.Traits().Path, c.want)
			assert.Contains(t, a2.Conn.Traits().Path, c.want)
			stream(t, a, b, 3, maxFrame)
			stream(t, b2, a2, 3, maxFrame)
			m.Close()
			assert.Equal(t, c.warns, log.Len() > 0, log.String())
		})
	}
}

func TestAddressOfBothHostsComesLast(t *testing.T) {
	offer := func(own string) (addresses []address) {
		for _, ip := range []string{"172.17.0.1", own} {
			addresses = append(addresses, address{
				GID: fake.GID(ip), Type: verbs.GIDTypeRoCEv2, PrefixBits: 120, PKeys: [maxPKeys]verbs.PKey{0xffff},
				MTU: verbs.MTU1024, MaxMessage: 1 << 30, ReadDepth: 1,
			})
		}
		return addresses
	}
	pairs := plan(offer("10.0.0.1"), offer("10.0.0.2"), false)
	assert.Equal(t, [2]int{1, 1}, [2]int{pairs[0].leader, pairs[0].follower})
	assert.Equal(t, [2]int{0, 0}, [2]int{pairs[3].leader, pairs[3].follower})
}

func TestConnectExplainsWhatIsWrong(t *testing.T) {
	for _, c := range []struct {
		a, b personality
		want []string
	}{
		{at("10.0.0.1"), at("10.0.0.2").with(narrow), []string{
			"TCP reaches the peer but RoCE does not, with packets of 4096 bytes", "::ffff:10.0.0.1", "::ffff:10.0.0.2",
		}},
		{infiniBand, infiniBand.with(narrow), []string{"but InfiniBand does not", "LID 1", "LID 2"}},
		{at("10.0.0.1"), at("fd00::2"), []string{"IP family", "::ffff:10.0.0.1", "fd00::2"}},
		{pkeys(0x7fff), pkeys(0x7fff), []string{"full member"}},
	} {
		fabric := newFabric(t)
		m, n := nodeOn(t, fabric.Host(c.a(fabric)), Config{}), nodeOn(t, fabric.Host(c.b(fabric)), Config{})
		a, b, err := linktest.Dial(m, n)
		for _, want := range c.want {
			assert.ErrorContains(t, err, want)
		}
		assert.True(t, a.Conn == nil && b.Conn == nil)
		assert.Zero(t, systemOf(m).Resources())
		assert.Zero(t, systemOf(n).Resources())
	}
}

func TestBlockedRoCEIsExplainedOnce(t *testing.T) {
	fabric := newFabric(t)
	_, _, err := linktest.Dial(nodeOn(t, adapters{roce}.host(fabric), Config{}), nodeOn(t, adapters{roce.with(narrow)}.host(fabric), Config{}))
	require.Error(t, err)
	leader, follower, _ := strings.Cut(err.Error(), "\n")
	assert.Equal(t, leader, follower)
	assert.Equal(t, maxAttempts-1, strings.Count(leader, ", or "), leader)
	assert.Less(t, len(leader), 400, leader)
}

func TestMemlockLimits(t *testing.T) {
	fabric := newFabric(t)
	node := func(limit int) *linktest.Node {
		return nodeOn(t, fabric.Host(fabric.RoCE()).LimitMemlock(limit), Config{})
	}
	for _, limit := range []int{2 << 20, 1 << 20, 512 << 10} {
		centre := node(limit)
		for range 3 {
			a, b := linktest.Connect(t, centre, node(limit))
			stream(t, a, b, 50, maxFrame)
			stream(t, b, a, 50, maxFrame)
		}
		assert.Equal(t, limit >= 2<<20, centre.Link.(*rcLink).hubs[0].sizes == defaultSizes)
	}

	// Between the minimum and the usual sizes, no limit is refused.
	for limit := smallestSizes.firstBytes() + 2*os.Getpagesize(); limit < 256<<10; limit += 12 << 10 {
		a, b := linktest.Connect(t, node(limit), node(limit))
		stream(t, a, b, 10, maxFrame)
	}

	_, _, err := linktest.Dial(node(16<<10), node(8<<20))
	require.Error(t, err)
	assert.Regexp(t, `needs \d+ bytes of locked memory and the memlock limit allows 16384: raise it with ulimit -l`, err.Error())
	assert.ErrorContains(t, err, "the peer reports")
}

func FuzzOffers(f *testing.F) {
	f.Add([]byte{verdictOK})
	f.Add(append([]byte{verdictOK}, bytes.Repeat([]byte{2}, 47)...))
	f.Add([]byte("\x00no port"))
	f.Fuzz(func(t *testing.T, data []byte) {
		offer, err := parseRecords[address](data)
		if err != nil {
			return
		}
		for _, p := range plan(offer, offer, true) {
			require.True(t, offer[p.leader].valid() && offer[p.follower].valid())
		}
	})
}

package qp

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/qp/fake"
)

// personality is a kind of fake adapter.
type personality func(*fake.Fabric) *fake.Adapter

var (
	roce       personality = (*fake.Fabric).RoCE
	infiniBand personality = (*fake.Fabric).InfiniBand
	noSRQ                  = roce.with(func(a *fake.Adapter) { a.MaxSRQ = 0 })
)

func (p personality) with(adjust func(*fake.Adapter)) personality {
	return func(f *fake.Fabric) *fake.Adapter {
		a := p(f)
		adjust(a)
		return a
	}
}

// openOn opens a link on a fake host, which must be left with nothing open.
func openOn(tb testing.TB, system *fake.Host, host link.Host, config Config) link.Link {
	config.System = system
	free := system.Memlock().Free()
	tb.Cleanup(func() {
		assert.Zero(tb, system.Resources())
		assert.Equal(tb, free, system.Memlock().Free())
	})
	l, err := Open(host, config)
	require.NoError(tb, err)
	return l
}

func TestConformanceOnFake(t *testing.T) {
	for name, c := range map[string]struct {
		personality
		Config
	}{
		"RoCE":             {personality: roce},
		"InfiniBand":       {personality: infiniBand},
		"NoSRQ":            {personality: noSRQ},
		"SmallestQueues":   {roce, Config{SmallestQueues: true}},
		"SmallestAndNoSRQ": {noSRQ, Config{SmallestQueues: true}},
		"Meagre": {personality: infiniBand.with(func(a *fake.Adapter) {
			a.Port.MaxMsgSize, a.MaxInline, a.MaxQPRdAtom, a.MaxCQE, a.Port.GRHRequired = 10_000, 0, 3, 255, true
		})},
	} {
		t.Run(name, func(t *testing.T) {
			fabric := fake.NewFabric(t)
			linktest.Run(t, func(t *testing.T, host link.Host) link.Link {
				return openOn(t, fabric.Host(c.personality(fabric)), host, c.Config)
			})
		})
	}
}

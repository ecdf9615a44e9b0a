package qp

import (
	"testing"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/qp/fake"
)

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
		"Strangers":        {roce, Config{Strangers: true}},
		"FewStrangers":     {noSRQ, Config{Strangers: true, SmallestQueues: true}},
		"Meagre": {personality: infiniBand.with(func(a *fake.Adapter) {
			a.Port.MaxMsgSize, a.MaxInline, a.MaxQPRdAtom, a.MaxCQE, a.Port.GRHRequired = 10_000, 0, 3, 255, true
		})},
	} {
		t.Run(name, func(t *testing.T) {
			fabric := newFabric(t)
			linktest.Run(t, func(t *testing.T, host link.Host) link.Link {
				return openOn(t, fabric.Host(c.personality(fabric)), host, c.Config)
			})
		})
	}
}

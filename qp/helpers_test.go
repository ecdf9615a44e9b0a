package qp

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/qp/fake"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

func newFabric(tb testing.TB) *fake.Fabric {
	if rxetest.InVM() {
		tb.Skip("the fake adapter is tested on the host, where it is the same and far quicker")
	}
	return fake.NewFabric(tb)
}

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
		require.Zero(tb, system.Resources())
		require.Equal(tb, free, system.Memlock().Free())
	})
	l, err := Open(host, config)
	require.NoError(tb, err)
	return l
}

func nodeOn(tb testing.TB, system *fake.Host, config Config) *linktest.Node {
	return linktest.NewNode(tb, func(host link.Host) link.Link { return openOn(tb, system, host, config) })
}

// lab is a fabric of like hosts.
type lab struct {
	*fake.Fabric

	tb     testing.TB
	kind   personality
	config Config
}

func newLab(tb testing.TB, kind personality, config Config) *lab {
	return &lab{newFabric(tb), tb, kind, config}
}

func (l *lab) node() *linktest.Node { return nodeOn(l.tb, l.Host(l.kind(l.Fabric)), l.config) }

func (l *lab) pair() (a, b *linktest.End) { return linktest.Connect(l.tb, l.node(), l.node()) }

func systemOf(n *linktest.Node) *fake.Host { return n.Link.(*rcLink).System.(*fake.Host) }

// stream sends count frames as fast as they are taken, and waits for them to arrive.
func stream(tb testing.TB, from, to *linktest.End, count, size int, others ...*linktest.Node) {
	tb.Helper()
	goal := len(from.Sent) + count
	linktest.Spin(tb, func() bool {
		for room := true; room && len(from.Sent) < goal; {
			room = from.Send(size)
		}
		return len(to.Received) == goal || from.Err != nil || to.Err != nil
	}, append(others, from.Node, to.Node)...)
	require.NoError(tb, from.Err)
	require.NoError(tb, to.Err)
}

// move brings src to dst as the engine does, each end moving half.
func move(tb testing.TB, from, to *linktest.End, src, dst []byte) {
	tb.Helper()
	source, target := from.Prepare(src, link.Source), to.Prepare(dst, link.Target)
	require.NotNil(tb, source)
	require.NotNil(tb, target)
	from.Tokens, to.Tokens = nil, nil
	target.Read(source.Key, 0, len(src)/2, 1)
	source.Write(target.Key, len(src)/2, len(src), 2)
	linktest.Spin(tb, func() bool {
		return len(from.Tokens)+len(to.Tokens) == 2 || from.Err != nil || to.Err != nil
	}, from.Node, to.Node)
	require.NoError(tb, from.Err)
	require.NoError(tb, to.Err)
	source.Release()
	target.Release()
}

func cut(tb testing.TB, ends ...*linktest.End) {
	tb.Helper()
	for _, e := range ends {
		e.Cut()
		require.NoError(tb, e.Node.Await(func() bool { return e.IsClosed }))
	}
}

package session_test

import (
	"context"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

type particle struct {
	Position [3]float64
	Charge   int8
	Fixed    bool
}

func TestTypedSlicesTravelAsMessages(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		out, in := []particle{{[3]float64{1, 2, 3}, -1, true}, {Charge: 2}}, make([]particle, 5)
		require.NoError(t, a.Send(ctx, session.Bytes(out), 1, 0))
		status := must(b.Recv(ctx, session.Bytes(in), 0, 0))(t)
		assert.Equal(t, out, in[:session.Count[particle](status)])
		assert.Equal(t, session.Undefined, session.Count[[3]byte](status))
	})
}

func TestViewsShareMemoryAndAllocateNothing(t *testing.T) {
	all := make([]particle, 3)
	buf := session.Bytes(all[:2])
	assert.Equal(t, 2*int(unsafe.Sizeof(all[0])), cap(buf))
	view := must(session.View[particle](buf))(t)
	assert.Len(t, view, 2)
	assert.Same(t, &all[0], &view[0])
	assert.Empty(t, session.Bytes([]particle(nil)))
	assert.Zero(t, testing.AllocsPerRun(10, func() { buf = session.Bytes(all) }))

	require.ErrorIs(t, errorOf(session.View[float64](buf[:12])), session.ErrInvalid)
	require.ErrorIs(t, errorOf(session.View[float64](buf[1:9])), session.ErrInvalid)
}

func requireRefused[T any](t *testing.T, want string) {
	t.Helper()
	require.ErrorContains(t, errorOf(session.View[T](nil)), want)
	defer func() {
		err, _ := recover().(error)
		require.ErrorIs(t, err, session.ErrInvalid)
		require.ErrorContains(t, err, want)
	}()
	session.Bytes([]T{})
}

func TestTypesWithPointersAreRefused(t *testing.T) {
	type event struct {
		ID    int
		Times [2]time.Time
	}
	requireRefused[event](t, "event.Times.loc holds a pointer")
	requireRefused[*int](t, "kind ptr")
	requireRefused[string](t, "kind string")
	requireRefused[[]byte](t, "kind slice")
	requireRefused[any](t, "kind interface")
	requireRefused[unsafe.Pointer](t, "kind unsafe.Pointer")
	requireRefused[struct{}](t, "has no size")
}

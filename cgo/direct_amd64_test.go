//go:build cgo

package cgo

import (
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/cgo/internal/direct"
)

func TestDirectCallsBypassTheSchedulerOnAnAlignedStack(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // the first processor always has a C stack
	getcontext := libc(t, "getcontext")
	var context struct {
		_  [160]byte
		sp uintptr // uc_mcontext.gregs[REG_RSP]
		_  [1 << 10]byte
	}
	before := runtime.NumCgoCall()
	require.Zero(t, direct.Call(getcontext, unsafe.Pointer(&context)))
	require.Equal(t, before, runtime.NumCgoCall())
	require.NotZero(t, context.sp)
	require.Zero(t, context.sp%16)
}

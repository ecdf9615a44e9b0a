//go:build cgo

package cgo

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"runtime/trace"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/cgo/internal/direct"
)

// libcAtoi returns a C function of one pointer, which takes as long as the text's leading spaces make it.
func libcAtoi(t *testing.T) unsafe.Pointer {
	direct.Prepare()
	var atoi unsafe.Pointer
	require.NoError(t, load("libc.so.6", []symbol{{(*function)(unsafe.Pointer(&atoi)), "atoi", ""}}))
	return atoi
}

func TestDirectCallsSurviveTheRuntimesSignals(t *testing.T) {
	atoi := libcAtoi(t)
	// The added processors have no C stack.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2 * runtime.NumCPU()))
	if pprof.StartCPUProfile(io.Discard) == nil { // go test may have started one
		defer pprof.StopCPUProfile()
	}
	if trace.Start(io.Discard) == nil {
		defer trace.Stop()
	}
	var done atomic.Bool
	var callers sync.WaitGroup
	for i := range 4 * runtime.NumCPU() {
		callers.Go(func() {
			var text [8 << 10]byte
			copy(text[:], fmt.Sprintf("%8000d", -i))
			for !done.Load() {
				if got := direct.Call(atoi, unsafe.Pointer(&text)); got != int32(-i) {
					assert.Equal(t, int32(-i), got)
					return
				}
				runtime.Gosched()
			}
		})
	}
	for range 20 {
		runtime.GC()
		runtime.Stack(make([]byte, 64<<10), true)
	}
	done.Store(true)
	callers.Wait()
}

func TestFaultInADirectCallIsFatalAndDumpsTheGoroutines(t *testing.T) {
	const child = "CGO_TEST_FAULT"
	if os.Getenv(child) != "" {
		debug.SetPanicOnFault(true)
		defer func() {
			_ = recover()
			os.Exit(0)
		}()
		direct.Call(libcAtoi(t), nil)
	}
	command := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	command.Env = append(os.Environ(), child+"=1")
	output, err := command.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "SIGSEGV")
	require.Contains(t, string(output), "testing.runTests", "the main goroutine")
	require.NotContains(t, string(output), "panic during panic")
}

func TestDirectCallsBypassTheScheduler(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("only amd64 has direct calls")
	}
	atoi, text := libcAtoi(t), []byte("42\x00")
	before := runtime.NumCgoCall()
	require.EqualValues(t, 42, direct.Call(atoi, unsafe.Pointer(&text[0])))
	require.Equal(t, before, runtime.NumCgoCall())
}

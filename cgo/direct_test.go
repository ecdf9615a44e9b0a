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

// libc returns a function of the C library, ready to be called directly.
func libc(t *testing.T, name string) (fn unsafe.Pointer) {
	direct.Prepare()
	require.NoError(t, load("libc.so.6", []symbol{{(*function)(unsafe.Pointer(&fn)), name, ""}}))
	return fn
}

func TestDirectCallsSurviveTheRuntimesSignals(t *testing.T) {
	atoi := libc(t, "atoi") // it takes as long as the leading spaces make it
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

// The race detector fails this test unless it counts the calls as ordering.
func TestDirectCallsOrderMemoryForTheRaceDetector(t *testing.T) {
	post, poll := libc(t, "sem_post"), libc(t, "sem_trywait")
	semaphore, message := unsafe.Pointer(new([4]uint64)), 0
	go func() {
		message = 42
		direct.Call(post, semaphore)
	}()
	for direct.Call(poll, semaphore) != 0 {
		runtime.Gosched()
	}
	require.Equal(t, 42, message)
}

func TestFaultInADirectCallIsFatalAndDumpsTheGoroutines(t *testing.T) {
	const child = "CGO_TEST_FAULT"
	if name := os.Getenv(child); name != "" {
		debug.SetPanicOnFault(true)
		defer func() {
			_ = recover()
			os.Exit(0)
		}()
		direct.Call(libc(t, name), nil)
	}
	// strlen faults before it has used any stack. An unlimited stack, as is usual on
	// clusters, makes the kernel map memory at lower addresses.
	for _, name := range []string{"atoi", "strlen"} {
		command := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -s "$(ulimit -Hs)" && exec "$@"`,
			"sh", os.Args[0], "-test.run=^"+t.Name()+"$")
		command.Env = append(os.Environ(), child+"="+name)
		output, err := command.CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), "SIGSEGV")
		require.Contains(t, string(output), "testing.runTests", "the main goroutine")
		require.NotContains(t, string(output), "panic during panic")
	}
}

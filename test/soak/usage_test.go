package soak

import (
	"os"
	"regexp"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/verbs"
)

// heapSlack is for the runtime's own tables and for free lists, which keep the
// size of their busiest moment.
const heapSlack = 256 << 10

// counts have to come back exactly.
type counts struct {
	Goroutines, Descriptors, PinnedKiB int
	Kernel                             verbs.Resources
}

type usage struct {
	counts
	Heap uint64
}

var pinned = regexp.MustCompile(`VmPin:\s*(\d+) kB`)

func (h *host) measure(t *testing.T) (u usage) {
	runtime.GC()
	runtime.GC() // pools take two
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	u.Heap, u.Goroutines = memory.HeapAlloc, runtime.NumGoroutine()

	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	u.Descriptors = len(descriptors)
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	u.PinnedKiB, err = strconv.Atoi(string(pinned.FindSubmatch(status)[1]))
	require.NoError(t, err)
	u.Kernel, err = verbs.ReadResources(h.device)
	require.NoError(t, err)
	return u
}

// rest measures once the kernel's counts are as wanted and two looks agree.
// Cached registrations take up to 20 s to expire.
func (h *host) rest(t *testing.T, wanted func(verbs.Resources) bool) usage {
	var last usage
	for ctx := patient(t); ; time.Sleep(time.Second) {
		now := h.measure(t)
		if now.counts == last.counts && wanted(now.Kernel) {
			require.NoError(t, h.steady.Barrier(ctx)) // neither host disturbs the other's look
			return now
		}
		require.NoError(t, ctx.Err(), "the resources did not come back: %+v", now)
		last = now
	}
}

func assertFlat(t *testing.T, before, after usage) {
	assert.Equal(t, before.counts, after.counts)
	assert.LessOrEqual(t, after.Heap, before.Heap+heapSlack, "bytes on the heap")
}

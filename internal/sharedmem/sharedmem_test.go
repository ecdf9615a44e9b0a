package sharedmem

import (
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mappings(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return strings.Count(string(maps), "ibex-alloc")
}

func TestMemoryIsSharedUntilItsLastSliceIsDropped(t *testing.T) {
	for _, size := range []int{1, 4096, 1<<20 + 1} {
		bytes, file, err := New(size)
		require.NoError(t, err)
		tail := bytes[size-1:]
		for range 3 {
			runtime.GC()
		}
		_, err = file.WriteAt([]byte{7}, int64(size-1))
		require.NoError(t, err)
		require.Error(t, file.Truncate(0), "a peer must not be able to take pages away")
		require.NoError(t, file.Close())
		assert.Equal(t, 1, mappings(t))
		assert.EqualValues(t, 7, tail[0])

		require.Eventually(t, func() bool {
			runtime.GC()
			return mappings(t) == 0
		}, time.Minute, time.Millisecond)
	}
}

func TestImpossibleSizeIsAnError(t *testing.T) {
	_, _, err := New(1 << 60)
	assert.ErrorContains(t, err, "more than this machine's")
}

// Package simtest runs seeded tests on a simulated clock.
package simtest

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// Eternity is the simulated time after which a test counts as hung.
const Eternity = 10 * time.Minute

// Run runs f on a fake clock. A hang or a crash can only end the process, so the
// goroutines that it prints carry the test's name, and with it the seed.
func Run(t *testing.T, f func(*testing.T)) {
	t.Setenv("GODEBUG", "tracebacklabels=1")
	debug.SetTraceback("all")
	pprof.Do(context.Background(), pprof.Labels("test", t.Name()), func(context.Context) {
		synctest.Test(t, func(t *testing.T) {
			watchdog := time.AfterFunc(Eternity, func() { panic(t.Name() + " hangs") })
			t.Cleanup(func() { watchdog.Stop() })
			f(t)
		})
	})
}

// EachSeed is Run for count seeds, or for the one that IBEX_TEST_SEED picks.
// Goroutines are scheduled anew in each run, so repeat a seed with -count.
func EachSeed(t *testing.T, count uint64, f func(t *testing.T, seed uint64)) {
	first, picked := setting(t, "IBEX_TEST_SEED")
	if picked {
		count = 1
	}
	for seed := first; seed < first+count; seed++ {
		passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			Run(t, func(t *testing.T) { f(t, seed) })
		})
		require.True(t, passed, "repeat it with IBEX_TEST_SEED=%d", seed)
	}
}

// SeedCount returns IBEX_TEST_SEEDS, or else usual.
func SeedCount(t *testing.T, usual uint64) uint64 {
	if count, ok := setting(t, "IBEX_TEST_SEEDS"); ok {
		return count
	}
	return usual
}

func setting(t *testing.T, name string) (uint64, bool) {
	text := os.Getenv(name)
	if text == "" {
		return 0, false
	}
	n, err := strconv.ParseUint(text, 10, 64)
	require.NoError(t, err, name)
	return n, true
}

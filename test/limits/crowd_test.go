//go:build !race

package limits

import (
	"context"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/session"
)

// confine keeps this process on the first two cores.
func confine(t *testing.T) {
	var allowed, two unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; two.Count() < min(2, allowed.Count()); cpu++ {
		if allowed.IsSet(cpu) {
			two.Set(cpu)
		}
	}
	threads, err := threadIDs()
	require.NoError(t, err)
	for _, thread := range threads {
		_ = unix.SchedSetaffinity(thread, &two) // it may have ended
	}
}

func TestEightRanksOnTwoCores(t *testing.T) {
	job{ranks: 8}.run(t, func(t *testing.T, ctx context.Context, r rank) {
		confine(t)
		r.mixedWork(ctx, t, scaled(100, 4))
	})
}

func TestOneProcessor(t *testing.T) {
	job{ranks: 2, env: []string{"GOMAXPROCS=1"}}.run(t, func(t *testing.T, ctx context.Context, r rank) {
		require.Equal(t, 1, runtime.GOMAXPROCS(0))
		r.mixedWork(ctx, t, scaled(100, 4))
	})
}

func TestWaitingGoroutinesTakeNoThreads(t *testing.T) {
	waiters := scaled(10_000, 1000)
	job{ranks: 2, env: []string{"GOMAXPROCS=2"}}.run(t, func(t *testing.T, ctx context.Context, r rank) {
		if r.Rank() == 1 {
			flood(ctx, t, r, waiters)
			return
		}
		var started, ended sync.WaitGroup
		started.Add(waiters)
		for tag := range waiters {
			ended.Go(func() {
				started.Done()
				status, err := r.Recv(ctx, make([]byte, floodSize), 1, tag)
				if err != nil || status.Tag != tag {
					t.Errorf("tag %d gave %+v", tag, status)
				}
			})
		}
		started.Wait()
		require.NoError(t, r.Barrier(ctx))
		ended.Wait()
		threads, err := threadIDs() // the runtime keeps every thread that it has needed
		require.NoError(t, err)
		assert.Less(t, len(threads), 32)
	})
}

func TestProfilerCollectorAndExecChangeNothing(t *testing.T) {
	job{ranks: 2}.run(t, func(t *testing.T, ctx context.Context, r rank) {
		require.NoError(t, pprof.StartCPUProfile(io.Discard))
		defer pprof.StopCPUProfile()
		noise, quiet := context.WithCancel(ctx)
		var makers sync.WaitGroup
		defer makers.Wait()
		defer quiet()
		var heard sync.WaitGroup
		for _, disturb := range []func(){runtime.GC, func() { assert.NoError(t, exec.CommandContext(ctx, "true").Run()) }} {
			heard.Add(1)
			makers.Go(func() {
				disturb()
				for heard.Done(); noise.Err() == nil; {
					disturb()
				}
			})
		}
		heard.Wait()
		r.mixedWork(ctx, t, scaled(40, 4))
	})
}

// BenchmarkCrowd is run by "ibex run -n N", and times an Allreduce on any number of ranks.
func BenchmarkCrowd(b *testing.B) {
	ctx := b.Context()
	s, err := session.Init(ctx, session.Options{})
	require.NoError(b, err)
	world, err := s.World(ctx)
	require.NoError(b, err)
	require.NoError(b, world.Barrier(ctx))
	more := []int{1} // rank 0 decides, since every rank must stop at the same call
	for more[0] == 1 {
		if world.Rank() == 0 && !b.Loop() {
			more[0] = 0
		}
		require.NoError(b, world.Allreduce(ctx, more, more, session.Min))
	}
	require.NoError(b, s.Finalize(ctx))
	if world.Rank() != 0 {
		b.SkipNow()
	}
}

func threadIDs() (ids []int, err error) {
	entries, err := os.ReadDir("/proc/self/task")
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

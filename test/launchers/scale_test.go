package launchers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

func TestRingOf64Ranks(t *testing.T) {
	assert.ElementsMatch(t, greetings(64), ibexRun(t, 64).with(ring(t)).run(t).lines(t))
}

// measured is a rank that prints when it had a message from its neighbour, and
// its proportional set size while every rank is alive and connected in a ring.
func measured([]string) error {
	ctx := context.Background()
	s, err := session.Init(ctx, session.Options{})
	if err != nil {
		return err
	}
	world, err := s.World(ctx)
	if err != nil {
		return err
	}
	me, size := world.Rank(), world.Size()
	send := func() error { return world.Send(ctx, nil, (me+1)%size, 0) }
	receive := func() error {
		_, err := world.Recv(ctx, nil, (me+size-1)%size, 0)
		return err
	}
	// Laps stand in for barriers, which would make more connections.
	lap := func() error {
		if me == 0 {
			return errors.Join(send(), receive())
		}
		return errors.Join(receive(), send())
	}
	if err := errors.Join(send(), receive()); err != nil {
		return err
	}
	started := time.Now()
	if err := errors.Join(lap(), lap()); err != nil {
		return err
	}
	memory, err := os.ReadFile("/proc/self/smaps_rollup")
	if err := errors.Join(err, lap(), lap()); err != nil {
		return err
	}
	_, pss, _ := strings.Cut(string(memory), "\nPss:")
	var kibibytes int
	if _, err := fmt.Sscan(pss, &kibibytes); err != nil {
		return err
	}
	fmt.Println(started.UnixNano(), kibibytes)
	return s.Finalize(ctx)
}

// BenchmarkStartup reports the time from starting a launcher until the last rank
// has its first message, and the ranks' mean memory.
func BenchmarkStartup(b *testing.B) {
	b.Run("ibex-run", func(b *testing.B) { benchmarkStartup(b, ibexRun) })
	b.Run("mpiexec", func(b *testing.B) { benchmarkStartup(b, mpiexec) })
	b.Run("mpirun", func(b *testing.B) { benchmarkStartup(b, mpirun) })
	b.Run("srun", func(b *testing.B) {
		c := startCluster(b)
		for _, mpi := range []string{"none", "pmi2", "pmix"} {
			b.Run(mpi, func(b *testing.B) { benchmarkStartup(b, c.srun(mpi)) })
		}
	})
}

func benchmarkStartup(b *testing.B, start launcher) {
	for _, ranks := range []int{4, 16, 64} {
		b.Run(fmt.Sprint("ranks=", ranks), func(b *testing.B) {
			job := start(b, ranks).with(self(b), "measured")
			var nanoseconds, kibibytes int64
			for b.Loop() {
				began := time.Now().UnixNano()
				lines := job.run(b).lines(b)
				require.Len(b, lines, ranks)
				last := began
				for _, line := range lines {
					var started, pss int64
					_, err := fmt.Sscan(line, &started, &pss)
					require.NoError(b, err, line)
					last, kibibytes = max(last, started), kibibytes+pss
				}
				nanoseconds += last - began
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(nanoseconds)/1e6/float64(b.N), "ms/start")
			b.ReportMetric(float64(kibibytes)/1024/float64(b.N*ranks), "MiB-PSS/rank")
		})
	}
}

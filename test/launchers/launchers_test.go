package launchers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

// A launcher returns the command that, given a program, runs it on some ranks.
type launcher func(t testing.TB, ranks int) command

func ibexRun(t testing.TB, ranks int) command {
	return command{args: []string{build(t, "cmd/ibex"), "run", "-n", strconv.Itoa(ranks), "--"}}
}

func mpiexec(t testing.TB, ranks int) command {
	return command{args: []string{need(t, "mpiexec.mpich", "mpich"), "-hosts", "127.0.0.1", "-n", strconv.Itoa(ranks)}}
}

func mpirun(t testing.TB, ranks int) command {
	return command{args: []string{
		need(t, "mpirun.openmpi", "openmpi-bin"), "--allow-run-as-root", "--oversubscribe", "-n", strconv.Itoa(ranks),
	}}
}

// parent is a rank that then runs a program, and prints why that failed.
func parent(args []string) error {
	ctx := context.Background()
	s, err := session.Init(ctx, session.Options{})
	if err != nil {
		return err
	}
	if err := s.Finalize(ctx); err != nil {
		return err
	}
	output, err := exec.CommandContext(ctx, args[0]).CombinedOutput()
	if err == nil {
		return errors.New("the child succeeded: " + string(output))
	}
	_, err = os.Stdout.Write(output)
	return err
}

// testLauncher checks what holds under every launcher. Each of them complains on
// stderr of a rank that leaves without finishing with it.
func testLauncher(t *testing.T, start launcher) {
	for _, ranks := range []int{1, 5} {
		t.Run(fmt.Sprint("ring of ", ranks), func(t *testing.T) {
			out := start(t, ranks).with(ring(t)).run(t)
			assert.ElementsMatch(t, greetings(ranks), out.lines(t))
			assert.Empty(t, out.stderr)
		})
	}
	t.Run("ibex run wins", func(t *testing.T) {
		for _, ranks := range []int{1, 3} {
			out := start(t, 2).with(ibexRun(t, ranks).args...).with(ring(t)).run(t)
			assert.ElementsMatch(t, append(greetings(ranks), greetings(ranks)...), out.lines(t))
		}
	})
}

// testStore adds what holds under a launcher that has a store.
func testStore(t *testing.T, start launcher) {
	testLauncher(t, start)
	t.Run("a rank's child is not the rank", func(t *testing.T) {
		lines := start(t, 2).with(self(t), "parent", ring(t)).run(t).lines(t)
		require.Len(t, lines, 2)
		for _, line := range lines {
			assert.Contains(t, line, "the child of a rank; to run alone, set IBEX_RANK=0 and IBEX_SIZE=1")
		}
	})
}

func TestMPICH(t *testing.T) {
	testStore(t, mpiexec)
	t.Run("a table of many pieces", func(t *testing.T) {
		assert.ElementsMatch(t, greetings(32), mpiexec(t, 32).with(ring(t)).run(t).lines(t))
	})
	t.Run("absent rank", func(t *testing.T) { testAbsentRank(t, mpiexec, "PMI") })
}

func TestOpenMPI(t *testing.T) {
	testStore(t, mpirun)
	t.Run("absent rank", func(t *testing.T) { testAbsentRank(t, mpirun, "PMIx") })
	t.Run("without cgo", func(t *testing.T) {
		static := build(t, "examples/ring", "CGO_ENABLED=0")
		assert.Contains(t, mpirun(t, 1).with(static).run(t).failure(t), "built with CGO_ENABLED=0: build it with cgo, or")
		assert.ElementsMatch(t, greetings(2), mpiexec(t, 2).with(static).run(t).lines(t))
	})
}

func testAbsentRank(t *testing.T, start launcher, protocol string) {
	out := start(t, 1).with(ring(t), ":", "-n", "1", "sleep", "600").setting("IBEX_START_TIMEOUT=200ms").run(t)
	assert.Contains(t, out.failure(t), "(IBEX_START_TIMEOUT): not all of the 2 ranks have called Init, and "+protocol+" does not tell which")
}

func TestSlurm(t *testing.T) {
	c := startCluster(t)
	t.Run("pmi2", func(t *testing.T) { testStore(t, c.srun("pmi2")) })
	t.Run("pmix", func(t *testing.T) { testStore(t, c.srun("pmix")) })
	t.Run("plain", func(t *testing.T) {
		require.NoFileExists(t, c.dir+"/.ibex/job-key", "a launcher with a store needs no file")
		testLauncher(t, c.srun("none"))
		require.FileExists(t, c.dir+"/.ibex/job-key")
	})
	t.Run("absent ranks are named", func(t *testing.T) {
		const script = `case $SLURM_PROCID in 0) exec "$0";; esac`
		out := c.srun("none")(t, 3).with("sh", "-c", script, ring(t)).setting("IBEX_START_TIMEOUT=200ms").run(t)
		assert.Contains(t, out.failure(t), "ranks 1-2 have not arrived")
	})
	t.Run("concurrent steps", func(t *testing.T) {
		// Rank 1 of each step holds back until both have a rank 0.
		const rank = `touch "$HOME/step$SLURM_STEP_ID"
			until [ $SLURM_PROCID = 0 ] || [ -e "$HOME/step0" -a -e "$HOME/step1" ]; do sleep 0.05; done; exec "$0"`
		const script = `for step in 0 1; do srun --overlap -n 2 sh -c "$0" "$1" & done; wait`
		out := c.command(t, "salloc", "--nodes=1", "--ntasks=4", "sh", "-c", script, rank, ring(t)).run(t)
		assert.ElementsMatch(t, append(greetings(2), greetings(2)...), out.lines(t), out.stderr)
	})
	t.Run("mpirun inside a step", func(t *testing.T) {
		// Left to ask Slurm for its hosts, mpirun would wait for a step of its own.
		out := c.srun("pmi2")(t, 1).with(mpirun(t, 3).args...).with("--mca", "ras", "^slurm", ring(t)).run(t)
		assert.ElementsMatch(t, greetings(3), out.lines(t))
	})
	t.Run("sbatch", func(t *testing.T) {
		script, err := filepath.Abs("../../deploy/job.sbatch")
		require.NoError(t, err)
		var jobs sync.WaitGroup
		// A script inherits these when it is submitted from inside a step.
		stale := []string{"SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=2", "SLURM_STEP_NODELIST=127.0.0.1", "IBEX_START_TIMEOUT=30s"}
		for want, args := range map[int][]string{
			8: {script, ring(t)},
			1: {"--ntasks=4", `--wrap=exec "$RING"`}, // the script's own shell is no rank
		} {
			jobs.Go(func() {
				output := fmt.Sprintf("%s/batch-%d", c.dir, want)
				out := c.command(t, "sbatch", "--wait", "--output="+output).with(args...).setting(stale...).setting("RING=" + ring(t)).run(t)
				text, err := os.ReadFile(output)
				assert.NoError(t, errors.Join(out.err, err), out.stderr)
				assert.ElementsMatch(t, greetings(want), strings.Split(strings.TrimSpace(string(text)), "\n"))
			})
		}
		jobs.Wait()
	})
}

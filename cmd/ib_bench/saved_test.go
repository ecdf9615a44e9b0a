package main

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/bench/result"
)

func TestASweepIsSavedReportedAndCompared(t *testing.T) {
	skipInVM(t)
	t.Chdir(t.TempDir())
	o := run(t, "sweep --link shm all --sizes 8,20k --seconds 2ms --label trial --json - --html first.html")
	require.NoError(t, o.err, o.stderr)
	assert.Regexp(t, `\n +bytes +lat\[us\] +p50\[us\] .* alltoall\[us\]\n +8 .*\n +20480 .*\n$`, o.stderr)
	require.NoError(t, os.WriteFile("new.json", []byte(o.stdout), 0o600))
	saved, err := result.Read("new.json")
	require.NoError(t, err)
	assert.Equal(t, []string{"trial", "shm"}, []string{saved.Label, saved.Link})
	require.Len(t, saved.Records, 2*8)
	for _, r := range saved.Records {
		assert.Equal(t, slices.Sorted(slices.Values(r.Batches))[2], r.Seconds, r.Case)
	}
	lat, bw := saved.Records[0], saved.Records[1]
	assert.InEpsilon(t, lat.Seconds/float64(lat.Operations)*1e6, lat.Figures[result.Latency], 1e-9)
	assert.Equal(t, lat.Histogram[len(lat.Histogram)-1].UpTo, lat.Figures[result.LatencyMax])
	assert.InEpsilon(t, 8*float64(bw.Operations)/bw.Seconds/1e6, bw.Figures[result.Bandwidth], 1e-9)

	require.NoError(t, run(t, "report new.json --html second.html").err)
	first, _ := os.ReadFile("first.html")
	second, _ := os.ReadFile("second.html")
	assert.Contains(t, string(first), "Percentiles of lat")
	assert.Equal(t, first, second)

	bw.Figures[result.Bandwidth] *= 2
	require.NoError(t, result.Outputs{JSON: "old.json"}.Save(saved))
	assert.NoError(t, run(t, "compare old.json new.json --max-slowdown 51").err)
	o = run(t, "compare old.json new.json --max-slowdown 49%")
	assert.Error(t, o.err)
	assert.Regexp(t, `\nbw:8 .*-50.0%  FAIL`, o.stdout)
}

func TestReportSparesItsSource(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, result.Outputs{JSON: "run.json"}.Save(result.NewRun("sweep")))
	_, err := runCalled(t, "ib_bench report run.json --html ./run.json")
	assert.ErrorContains(t, err, "--html would overwrite")
	_, err = runCalled(t, "ib_bench report run.json --json run.json --label renamed --csv new.csv")
	require.NoError(t, err)
	saved, err := result.Read("run.json")
	require.NoError(t, err)
	assert.Equal(t, "renamed", saved.Label)
}

func TestAMissingFileIsAnOrdinaryFailure(t *testing.T) {
	_, err := runCalled(t, "ib_bench compare absent.json absent.json")
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.Equal(t, 1, exitCode(err))
}

package bench

import (
	"strings"
	"testing"

	"github.com/HdrHistogram/hdrhistogram-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/bench/result"
)

func TestSizesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string][]int{
		"64k":              {65536},
		"1 KiB, 8; 100 8,": {8, 100, 1024},
		"1:32":             {8, 16, 32},
		"0..16":            {8, 16},
		"1k - 3K,1.5MB":    {1024, 2048, 3072, 3 << 19},
	} {
		got, err := ParseSizes(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"": "at least one", "4": "from 8 bytes", "8-1G": "to 64 MiB", "1M-8": "rising", "-8": "want sizes", "8x": "want sizes",
	} {
		_, err := ParseSizes(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestSweepTestsByName(t *testing.T) {
	s, err := ParseSweep([]string{"OSU_Latency,lat", "collectives"}, "8", "1")
	require.NoError(t, err)
	assert.Equal(t, []string{"lat", "allreduce", "bcast", "allgather", "alltoall"}, s.tests)

	_, err = ParseSweep([]string{"idle"}, "8", "1")
	assert.ErrorContains(t, err, "no test by size")
	_, err = ParseSweep([]string{"bibw"}, "16M", "1")
	assert.ErrorContains(t, err, "from 8 to 8388608")
	_, err = footprint([]Spec{mustParse(t, "alltoall:4M")}, 256)
	assert.ErrorContains(t, err, "on 256 ranks needs 2048 MiB")
}

func TestPercentilesAreOfHalfRoundTrips(t *testing.T) {
	trips := hdrhistogram.New(1, 1e9, 2)
	for nanoseconds := range int64(200) {
		require.NoError(t, trips.RecordValue(nanoseconds+1))
	}
	r := result.Record{Figures: map[result.Metric]float64{}}
	addDistribution(&r, trips)
	assert.Equal(t, map[result.Metric]float64{result.LatencyP50: 0.05, result.LatencyP99: 0.099, result.LatencyMax: 0.1}, r.Figures)
	require.Len(t, r.Histogram, 200)
	assert.Equal(t, result.Bucket{UpTo: 0.05, Count: 1}, r.Histogram[99])
}

func TestProgressIsOnlyForTerminals(t *testing.T) {
	for setting, want := range map[string]string{
		"":  "row\n",
		"1": eraseLine + "[==========          ] 2/2 8 bytes" + lineUp + "\n" + eraseLine + "row\n",
	} {
		t.Setenv(progressVariable, setting)
		var out strings.Builder
		console := NewConsole(&out)
		console.Progress(1, 2, "8 bytes")
		_, err := console.Write([]byte("row\n"))
		require.NoError(t, err)
		assert.Equal(t, want, out.String())
	}
}

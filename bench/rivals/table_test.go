package main

import (
	"encoding/xml"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func figure(who, spec, unit string, place placement, value float64) sample {
	return sample{task: task{"shm", 2, spec}, Who: who, Place: place, Value: value, Unit: unit}
}

var measured = []sample{
	figure(ibex, "rate:8", "kmsg/s", far, 12345), figure("slow", "rate:8", "kmsg/s", far, 1000), figure("quick", "rate:8", "kmsg/s", far, 5000),
	{task: task{"shm", 2, "rate:8"}, Who: "slow", Failure: "failed"},
	figure(ibex, "lat:8", "us", near, 0.2), figure(ibex, "lat:8", "us", near, 0.1), figure(ibex, "lat:8", "us", near, 0.4),
	figure("slow", "lat:8", "us", near, 0.5), figure("quick", "lat:8", "us", near, 0.1),
	figure(ibex, "lat:8", "us", far, 0.3), figure("slow", "lat:8", "us", far, 0.9), // without the best rival
}

func present(t *testing.T, how func(io.Writer, []sample) error, samples []sample) string {
	var out strings.Builder
	require.NoError(t, how(&out, samples))
	return strings.TrimSpace(out.String())
}

func TestTableComparesLikeWithTheBestOfLike(t *testing.T) {
	assert.Equal(t, []string{
		"| `rate:8`, far | 12300 kmsg/s | 5000 (quick) | 2.5 | 2.5 to 2.5 | 1 |",
		"| `lat:8`, near | 0.2 us | 0.1 (quick) | 0.5 | 0.25 to 1 | 3 |",
		"",
		"- shm, `rate:8`: slow failed in 1 of 2 runs.",
	}, strings.Split(present(t, printTables, measured), "\n")[2:])
}

func TestTheWorstRatioComesFirst(t *testing.T) {
	alone := figure(ibex, "init", "us", near, 900)
	assert.Regexp(t, `\n0.5 .*lat:8.*\n2.5 .*rate:8.*\n- .*init`, present(t, printWorst, append([]sample{alone}, measured...)))
}

func TestASizeSlowerThanALargerOneIsNamed(t *testing.T) {
	assert.Equal(t, []string{
		"shm: `empty` takes 2 us a message, and the larger `lat:99` only 1.",
		"shm: `bw:100` takes 10 us a message, and the larger `bw:200` only 5.",
	}, inversions([]sample{
		figure(ibex, "empty", "us", far, 2), figure(ibex, "lat:9", "us", far, 1.1), figure(ibex, "lat:99", "us", far, 1),
		figure(ibex, "lat:999", "us", near, 0.1), figure("rival", "lat:999", "us", far, 0.1),
		figure(ibex, "bw:100", "MB/s", far, 10), figure(ibex, "bw:200", "MB/s", far, 40), figure(ibex, "bw:400", "MB/s", far, 30),
	}))
}

func TestThePlotHasADotForEachRow(t *testing.T) {
	var svg struct {
		Marks []struct {
			Class string `xml:"class,attr"`
			Ratio string `xml:"text"`
		} `xml:"g"`
	}
	require.NoError(t, xml.Unmarshal([]byte(present(t, plot, measured)), &svg))
	require.Len(t, svg.Marks, 2)
	assert.Equal(t, "ahead 2.5", svg.Marks[0].Class+" "+svg.Marks[0].Ratio)
	assert.Equal(t, "behind 0.5", svg.Marks[1].Class+" "+svg.Marks[1].Ratio)
}

func TestSavingReplacesOnlyWhatWasMeasuredAgain(t *testing.T) {
	path, again := filepath.Join(t.TempDir(), "saved.json"), figure(ibex, "rate:8", "kmsg/s", near, 1)
	require.NoError(t, save(path, measured))
	require.NoError(t, save(path, []sample{again}))
	samples, err := load(path)
	require.NoError(t, err)
	assert.Equal(t, append([]sample{again}, measured[4:]...), samples)
}

func TestGoBenchmarksAreSetAgainstPlainTCP(t *testing.T) {
	samples, err := readBenchmarks(strings.NewReader("BenchmarkA/n=1/net-2 \t9\t 3000 ns/op\nBenchmarkA/n=1/shm 9 1500 ns/op\nBenchmarkA/n=1/tcp 9 1 ns/op\n"), "shm")
	require.NoError(t, err)
	assert.Equal(t, []sample{figure("plain TCP", "ibnet A/n=1", "us", anywhere, 3), figure(ibex, "ibnet A/n=1", "us", anywhere, 1.5)}, samples)
}

func TestAStalledWorkloadIsCutOff(t *testing.T) {
	defer func(old time.Duration) { *limit = old }(*limit)
	*limit, *startUp = time.Millisecond, time.Minute
	stalls := contender{command: []string{"sh", "-c", "echo lat:8 2 us; exec sleep 600"}}
	assert.Equal(t, []sample{
		{Spec: "lat:8", Value: 2, Unit: "us"},
		{Spec: "rate:8", Failure: "was cut off after 1ms"},
	}, stalls.launch([]string{"lat:8", "rate:8", "bw:8"}))
}

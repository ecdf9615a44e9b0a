package result

import (
	"encoding/csv"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// fixture is a file of format 1. It is never edited: a new format gets a new one.
const fixture = "testdata/format1.json"

// sample is what the fixture holds: made-up figures, under every key of format 1.
func sample() *Run {
	return &Run{
		Version: 1, Command: "sweep", Label: "café <nightly>", Started: time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC),
		Host: "a", Link: "rc", Path: "rxe0:1", Software: true, Settings: map[string]string{"ranks": "2"},
		Records: []Record{{
			Test: "lat", Bytes: 8, Operations: 1000, Seconds: 0.002, Batches: []float64{0.003, 0.002, 0.001},
			Figures: map[Metric]float64{
				Latency: 2, LatencyMin: 1, LatencyP50: 1.5, LatencyP99: 4, LatencyP999: 9, LatencyMax: 9, LatencyStdev: 0.5,
			},
			Histogram: []Bucket{{1.5, 900}, {4, 95}, {9, 5}}, Counters: map[string]uint64{"rcvd_seq_err": 1},
		}, {
			Test: "lat", Bytes: 4096, Operations: 100, Seconds: 0.002, Figures: map[Metric]float64{Latency: 20, LatencyP50: 19},
		}, {
			Test: "match", Count: 64, Operations: 64, Seconds: 0.001, Figures: map[Metric]float64{Rate: 64, CPU: 99},
		}, {
			Test: PairTest, Bytes: 1000, From: "a/rxe0:1", To: "b/rxe0:1", Operations: 250000, Seconds: 1,
			Figures: map[Metric]float64{Bandwidth: 250, BandwidthPeak: 260},
		}, {
			Test: PairTest, Bytes: 1000, From: "b/rxe0:1", To: "a/rxe0:1", Error: "no answer",
		}},
		Counters: map[string]uint64{"sent_pkts": 1<<63 + 1},
		Fabric: &Fabric{
			Ports: []Port{
				{Name: "a/rxe0:1", Rail: 1, Host: "a", Device: "rxe0:1", Software: true},
				{Name: "b/rxe0:1", Rank: 1, Rail: 1, Host: "b", Device: "rxe0:1", Retries: 7, Error: "lost"},
			},
			Suspects: []Suspect{{"b/rxe0:1", 100, "lost"}},
		},
		Notes: []string{"made up"},
	}
}

func written(t *testing.T, write func(io.Writer, *Run) error, run *Run) string {
	var text strings.Builder
	require.NoError(t, write(&text, run))
	return text.String()
}

func fixtureText(t *testing.T) string {
	text, err := os.ReadFile(fixture)
	require.NoError(t, err)
	return string(text)
}

func TestFormat1IsPinned(t *testing.T) {
	run, err := Read(fixture)
	require.NoError(t, err)
	assert.Equal(t, sample(), run)
	assert.Equal(t, fixtureText(t), written(t, WriteJSON, run))
	assert.Len(t, metricsOf(run.Records...), len(metrics), "a new metric needs a new Version")
}

func TestResavedFilesOpen(t *testing.T) {
	windows := strings.ReplaceAll(fixtureText(t), "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	for _, text := range []string{windows, "\ufeff" + windows, utf16} {
		run, err := parse([]byte(text))
		require.NoError(t, err)
		assert.Equal(t, sample(), run)
	}
}

func TestOtherFilesAreRefused(t *testing.T) {
	good := fixtureText(t)
	edit := func(from, to string) string { return strings.Replace(good, from, to, 1) }
	for text, want := range map[string]string{
		`{"ib_bench_format": 2, "records": 7}`: "format 2, and this ib_bench reads up to 1",
		"":                                     "damaged",
		good[:len(good)/2]:                     "unexpected end",
		good + good:                            "after top-level value",
		`{"ib_bench_format": 1}`:               "names no command",
		`{"results": {}}`:                      "no ib_bench_format",
		edit(`"sweep"`, `sweep`):               "line 3",
		edit(`"records"`, `"record"`):          `unknown field "record"`,
		edit(`"latency_us"`, `"latency_ms"`):   `record 1 has the unknown figure "latency_ms"`,
		edit(`"latency_us": 2`, `"latency_us": null`): "impossible latency_us",
		edit("é", "\xe9"): "save the file as UTF-8",
	} {
		_, err := parse([]byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestCSVKeepsTextAsText(t *testing.T) {
	for text, want := range map[string]string{"=1+1": "'=1+1", "\t@SUM(A1)": "' @SUM(A1)", "-x": "'-x", "a,\"b\"\n=c": `a,"b"; =c`} {
		run := sample()
		run.Label, run.Host, run.Records[0].From = text, text, text
		rows, err := csv.NewReader(strings.NewReader(written(t, WriteCSV, run))).ReadAll()
		require.NoError(t, err)
		require.Len(t, rows, 1+len(run.Records))
		cells := map[string]string{}
		for i, name := range rows[0] {
			cells[name] = rows[1][i]
		}
		assert.Subset(t, cells, map[string]string{
			"label": want, "host": want, "from": want, "software_device": "true", "latency_p50_us": "1.5", "rate_kmsg_per_s": "",
		})
	}
}

func TestGoBenchFormat(t *testing.T) {
	run := sample()
	run.Records = run.Records[1:]
	assert.Equal(t, `link: rc
software-device: true
BenchmarkIbex/test=lat/bytes=4096 100 20000 ns/op 19000 p50-ns
BenchmarkIbex/test=match/count=64 64 64000 msg/s 99 cpu-percent
BenchmarkIbex/test=pair/from=a_rxe0:1/to=b_rxe0:1/bytes=1000 250000 250 MB/s 260 peak-MB/s
`, written(t, WriteGoBench, run))
}

func TestHTMLIsSelfContainedAndEscaped(t *testing.T) {
	page := written(t, WriteHTML, sample())
	for _, want := range []string{
		SoftwareWarning[:23], "café &lt;nightly&gt;", "Percentiles of lat", `points="58,229.5 522,101.5 "`,
		`title="a/rxe0:1 to b/rxe0:1: 2.000 Gb/s"`, `class="failed"`,
	} {
		assert.Contains(t, page, want)
	}
	assert.NotRegexp(t, `<nightly|<script|src=|href=|url\(|NaN|ZgotmplZ`, page)
}

func TestCompare(t *testing.T) {
	set := func(record int, m Metric, value float64) func(*Run) {
		return func(r *Run) { r.Records[record].Figures[m] = value }
	}
	typical, tail := Limits{Typical: new(10.0)}, Limits{Tail: new(10.0)}
	for name, c := range map[string]struct {
		change func(*Run)
		limits Limits
		row    string
		fails  bool
	}{
		"no limit":        {set(0, Latency, 4), Limits{}, `lat:8 +mean\[us\] +2.000 +4.000 +\+100.0%\n`, false},
		"within":          {set(0, Latency, 2.1), typical, `\+5.0%\n`, false},
		"slower":          {set(0, Latency, 2.3), typical, `\+15.0%  FAIL`, true},
		"faster":          {set(0, Latency, 1), typical, `-50.0%\n`, false},
		"less bandwidth":  {set(3, Bandwidth, 200), typical, `-20.0%  FAIL`, true},
		"more bandwidth":  {set(3, Bandwidth, 500), typical, `\+100.0%\n`, false},
		"tail, unlimited": {set(0, LatencyP99, 8), typical, `\+100.0%\n`, false},
		"tail":            {set(0, LatencyP99, 8), tail, `p99\[us\].*FAIL`, true},
		"missing":         {func(r *Run) { r.Records = r.Records[:3] }, typical, `missing  FAIL`, true},
		"nothing shared":  {func(r *Run) { r.Records = nil }, Limits{}, `missing`, true},
		"nothing limited": {func(r *Run) { r.Records[0].Figures = map[Metric]float64{Latency: 2} }, tail, `p99\[us\].*missing\n`, true},
		"a new setting":   {func(r *Run) { r.Settings["post_list"] = "8" }, typical, `post_list differs`, false},
		"another device":  {func(r *Run) { r.Path = "rxe1:1" }, typical, `path differs`, false},
		"another link":    {func(r *Run) { r.Link = "tcp" }, typical, `link differs`, false},
	} {
		after := sample()
		c.change(after)
		var out strings.Builder
		err := Compare(&out, sample(), after, c.limits)
		assert.Equal(t, c.fails, err != nil, "%s: %v", name, err)
		assert.Regexp(t, c.row, out.String(), name)
		assert.Contains(t, out.String(), SoftwareWarning)
	}
}

func TestCheckFindsBadPathsAndLeavesNoTrace(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "run")
	assert.NoError(t, Outputs{JSON: file, CSV: "-"}.Check())
	assert.ErrorContains(t, Outputs{JSON: file, HTML: dir + "/./run"}.Check(), "--json and --html both name")
	assert.ErrorContains(t, Outputs{CSV: dir}.Check(), "it is a folder")
	assert.ErrorIs(t, Outputs{CSV: file + "/absent/"}.Check(), os.ErrNotExist)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestAFullDiskLosesNoResults(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	err := Outputs{JSON: "/dev/full", CSV: dir + "/run.csv"}.Save(sample())
	require.ErrorContains(t, err, "no space left")
	assert.FileExists(t, dir+"/run.csv")
	rescued, err := Read(regexp.MustCompile(`/\S+\.json`).FindString(err.Error()))
	require.NoError(t, err)
	assert.Equal(t, sample(), rescued)
}

package perftest

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/verbs"
)

func TestLatencySummary(t *testing.T) {
	s := newSamples()
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(1000) {
		s.add(time.Duration(i+1) * 2 * time.Microsecond)
	}
	l := s.summary(2, true)
	assert.InDelta(t, 1, l.Min, 1e-9)
	assert.InDelta(t, 1000, l.Max, 1e-9)
	assert.InDelta(t, 499.5, l.Average, 1e-6, "without 999 and 1000")
	assert.InDelta(t, math.Sqrt((1e6-1)/12), l.Stdev, 1e-6)
	assert.InEpsilonSlice(t, []float64{500, 990, 999, 1000}, []float64{l.Median, l.P99, l.P999, l.P9999}, 0.0011)
	var counted int64
	for _, bucket := range l.Histogram {
		counted += bucket.Count
		assert.InDelta(t, float64(counted), bucket.UpTo, 1)
	}
	assert.EqualValues(t, 1000, counted)
}

func TestPeakIsTheBestOfEverySpan(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		var p peak
		var now time.Duration
		for posted, completed := 0, 0; completed < 60; {
			now += time.Duration(1 + random.IntN(1000))
			if posted == completed || random.IntN(3) > 0 {
				p.posts = append(p.posts, moment{now, posted})
				posted += 1 + random.IntN(3)
			} else {
				completed += 1 + random.IntN(posted-completed)
				p.completions = append(p.completions, moment{now, completed})
			}
		}
		var want float64
		for _, from := range p.posts {
			for _, to := range p.completions {
				if to.count > from.count {
					want = max(want, float64(to.count-from.count)/(to.at-from.at).Seconds())
				}
			}
		}
		require.InEpsilon(t, want, p.rate(), 1e-9)
	}
}

func TestWindowLeavesOutItsMargins(t *testing.T) {
	w := window{duration: 100, margin: 25}
	w.begin()
	measured, done := 0, 0
	for !w.over {
		if done++; w.measuring() {
			measured++
		}
		w.advance(time.Duration(done*10), done)
	}
	assert.Equal(t, []moment{{30, 3}, {80, 8}}, []moment{w.from, w.to})
	assert.Equal(t, []int{5, 10}, []int{measured, done})
}

func TestPatternFindsEveryWrongByte(t *testing.T) {
	e, l, buf := &end{}, &lane{}, make([]byte, 21)
	p := e.pattern(l, 7)
	p.fill(buf)
	require.Equal(t, -1, p.firstWrong(buf))
	require.Equal(t, 0, e.pattern(l, 8).firstWrong(buf))
	for i := range buf {
		buf[i] ^= 0x10
		require.Equal(t, i, p.firstWrong(buf))
		buf[i] ^= 0x10
	}
}

func TestBandwidthInEveryFormat(t *testing.T) {
	setup := Setup{Options: Defaults(Test{Verb: Write}).settled(), Core: Auto}
	row := Row{
		Size: 1 << 20, Iterations: 1000,
		Client: Tally{Operations: 1000, Seconds: 2, PeakRate: 600, CPU: 99, Errors: verbs.Counters{}},
		Server: Tally{Operations: 1000, Seconds: 4, PeakRate: 400, CPU: 50, Errors: verbs.Counters{"rcvd_rnr_err": 3}},
	}
	show := func(observer Observer) {
		observer.Setup(setup)
		require.NoError(t, observer.Row(row))
	}
	for want, table := range map[string]Table{
		"BW peak[MiB/sec] BW average[MiB/sec] MsgRate[Mpps] 1048576 1000 1000.00 750.00 0.000750":     {Format: Format{Stock: true}},
		"BW average[Gb/sec] MsgRate[Mpps] CPU_Util[%] 1048576 1000 8.39 6.29 0.000750 99.00":          {Format: Format{Stock: true, Gbits: true, CPU: true}},
		"server_CPU[%] errors 1048576 1000 1000.00 750.00 0.000750 99.00 50.00 server.rcvd_rnr_err+3": {},
		"750.000000": {Only: "bandwidth"},
	} {
		var out strings.Builder
		table.Out = &out
		show(&table)
		assert.True(t, strings.HasSuffix(strings.Join(strings.Fields(out.String()), " "), want), out.String())
	}

	file := StockJSON{Stock: true, Path: filepath.Join(t.TempDir(), "out.json")}
	show(&file)
	text, err := os.ReadFile(file.Path)
	require.NoError(t, err)
	var stock map[string]map[string]any
	require.NoError(t, json.Unmarshal(text, &stock))
	assert.Equal(t, map[string]any{"MsgSize": 1048576.0, "n_iterations": 1000.0, "BW_peak": 1000.0, "BW_average": 750.0, "MsgRate": 0.00075}, stock["results"])
	assert.Equal(t, "RDMA_Write_BW_Test", stock["test_info"]["test"])

	run := result.NewRun("write_bw")
	show(&Recorder{Run: run})
	record := run.Records[0]
	assert.InDelta(t, 786.432, record.Figures[result.Bandwidth], 1e-9)
	assert.InDelta(t, 786.432, float64(record.Operations)*float64(record.Bytes)/record.Seconds/1e6, 1e-9)
}

func TestOnlyRetriesAndErrorsAreTroubles(t *testing.T) {
	before := verbs.Counters{"sent_pkts": 1, "ack_deferred": 1, "send_err": 1, "duplicate_request": 1}
	after := verbs.Counters{"sent_pkts": 9, "ack_deferred": 9, "send_err": 1, "duplicate_request": 3}
	assert.Equal(t, verbs.Counters{"duplicate_request": 2}, troubles(before, after))
	assert.Equal(t, "unknown", Row{}.troubleText())
}

func TestNotedSamplesAllCountAndTheirDigestIsNotTimed(t *testing.T) {
	s, digests := newSamples(), 0
	for i := range freshSamples + 2 {
		if s.note(time.Duration(1000 + i)) {
			s.digest()
			digests++
		}
	}
	l := s.summary(1, false)
	assert.Equal(t, []int{1, freshSamples + 2}, []int{digests, s.count})
	assert.InDelta(t, 1+(freshSamples+1)/2e3, l.Average, 1e-9)

	synctest.Test(t, func(t *testing.T) {
		w := window{watch: stopwatch{start: time.Now()}} // the cycle counter would not follow this clock
		time.Sleep(time.Second)
		w.pause(func() { time.Sleep(time.Hour) })
		assert.Equal(t, time.Second, w.now())
	})
}

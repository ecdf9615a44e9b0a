package bench

import (
	"context"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/ibex-rdma/ibex/bench/result"
)

// addPercentiles times single ping-pongs. Reading the clock would add to the
// mean, so that comes from a pass of its own.
func (p *pair) addPercentiles(ctx context.Context, r *result.Record, rounds int) error {
	const digits = 2
	trips := hdrhistogram.New(1, int64(maxDuration), digits)
	if err := p.comm.Barrier(ctx); err != nil {
		return err
	}
	origin := time.Now()
	for range rounds {
		start := time.Since(origin)
		if err := p.pingPong(ctx, p.pool[:r.Bytes], 0, 1); err != nil {
			return err
		}
		if err := trips.RecordValue(int64(time.Since(origin) - start)); err != nil {
			return err
		}
	}
	addDistribution(r, trips)
	return nil
}

// addDistribution takes round trips in nanoseconds. It leaves out a percentile
// that too few samples would make the same as the maximum.
func addDistribution(r *result.Record, trips *hdrhistogram.Histogram) {
	oneWay := func(nanoseconds int64) float64 { return float64(nanoseconds) / 2e3 }
	for _, bar := range trips.Distribution() {
		if bar.Count > 0 {
			r.Histogram = append(r.Histogram, result.Bucket{UpTo: oneWay(bar.To), Count: bar.Count})
		}
	}
	r.Figures[result.LatencyMax] = oneWay(trips.Max())
	for metric, oneIn := range map[result.Metric]int64{result.LatencyP50: 2, result.LatencyP99: 100, result.LatencyP999: 1000} {
		if trips.TotalCount() >= oneIn {
			r.Figures[metric] = oneWay(trips.ValueAtPercentile(100 - 100/float64(oneIn)))
		}
	}
}

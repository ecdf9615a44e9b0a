package perftest

import (
	"math"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/ibex-rdma/ibex/bench/result"
)

// window decides when a round ends, and which part of it is measured.
type window struct {
	operations       int // to be done, unless there is a duration
	duration, margin time.Duration

	watch          stopwatch
	paused         time.Duration
	from, to       moment
	opened, closed bool
	over           bool
}

// moment is a time since the start of a round, and a count of operations by then.
type moment struct {
	at    time.Duration
	count int
}

func (w *window) begin() { w.watch, w.opened = startStopwatch(), w.margin == 0 }

func (w *window) now() time.Duration { return w.watch.read() - w.paused }

// pause does work while the round's clock stands still.
func (w *window) pause(work func()) {
	start := w.watch.read()
	work()
	w.paused += w.watch.read() - start
}

func (w *window) measuring() bool { return w.opened && !w.closed }

// advance notes that more operations are done. The measured part begins and
// ends on such a moment, so it never holds a fraction of an operation.
func (w *window) advance(now time.Duration, done int) {
	switch {
	case w.duration == 0:
		w.to, w.over = moment{now, done}, done >= w.operations
		return
	case !w.opened:
		w.from, w.opened = moment{now, done}, now >= w.margin
	case !w.closed:
		w.to, w.closed = moment{now, done}, now >= w.duration-w.margin
	}
	w.over = w.closed && now >= w.duration
}

// peak finds the best rate over any span from a post to a later completion.
// Its slices are made large enough beforehand.
type peak struct{ posts, completions []moment }

// rate returns operations a second. Trying every span is quadratic. Instead,
// each pass finds the span that most exceeds the best rate so far, which
// converges in a few passes (Dinkelbach's method).
func (p *peak) rate() float64 {
	for best := 0.0; ; {
		lead := func(m moment) float64 { return float64(m.count) - best*m.at.Seconds() }
		var from moment
		next, most, found := 0, 0.0, best
		for _, to := range p.completions {
			for ; next < len(p.posts) && p.posts[next].count < to.count; next++ {
				if next == 0 || lead(p.posts[next]) < lead(from) {
					from = p.posts[next]
				}
			}
			if gain := lead(to) - lead(from); gain > most && to.at > from.at {
				most, found = gain, float64(to.count-from.count)/(to.at-from.at).Seconds()
			}
		}
		if found <= best {
			return best
		}
		best = found
	}
}

// Latency sums up a round's samples, in microseconds. For send and write they
// are half the round trips.
type Latency struct {
	Min, Max, Stdev float64 // exact, over all samples
	// Average leaves out the two largest samples, as perftest's does, except
	// over a duration.
	Average                  float64
	Median, P99, P999, P9999 float64 // to 0.1 %
	Histogram                []result.Bucket
}

// samples collects round trips in constant space.
type samples struct {
	fresh []time.Duration // noted, and not yet in the figures below

	histogram        *hdrhistogram.Histogram
	count            int
	least            time.Duration
	most, secondMost time.Duration
	// The sums are of differences from the first sample, which keeps the variance accurate.
	origin       time.Duration
	sum, squares float64
}

const (
	longestSample = time.Hour
	freshSamples  = 1 << 14
)

func newSamples() *samples {
	return &samples{
		fresh:     resident(time.Duration(1), freshSamples),
		histogram: hdrhistogram.New(1, int64(longestSample), 3), least: math.MaxInt64,
	}
}

// resident returns an empty slice whose room has been written, so that
// appending to it adds no page fault to a measurement.
func resident[T any](filler T, room int) []T { return slices.Repeat([]T{filler}, room)[:0] }

// note only stores a sample, as perftest does. It reports whether digest is due.
func (s *samples) note(sample time.Duration) bool {
	s.fresh = append(s.fresh, sample)
	return len(s.fresh) == freshSamples
}

func (s *samples) digest() {
	for _, sample := range s.fresh {
		s.add(sample)
	}
	s.fresh = s.fresh[:0]
}

func (s *samples) add(sample time.Duration) {
	_ = s.histogram.RecordValue(int64(min(sample, longestSample))) // it is in range
	if s.count == 0 {
		s.origin = sample
	}
	s.count++
	difference := float64(sample - s.origin)
	s.sum += difference
	s.squares += difference * difference
	s.least = min(s.least, sample)
	s.most, s.secondMost = max(s.most, sample), max(s.secondMost, min(s.most, sample))
}

// summary divides each sample by legs.
func (s *samples) summary(legs int, trimmed bool) *Latency {
	s.digest()
	scale, n := 1e-3/float64(legs), float64(s.count)
	microseconds := func(nanoseconds int64) float64 {
		return float64(min(max(time.Duration(nanoseconds), s.least), s.most)) * scale
	}
	percentile := func(p float64) float64 { return microseconds(s.histogram.ValueAtPercentile(p)) }
	mean := s.sum / n
	l := &Latency{
		Min: float64(s.least) * scale, Max: float64(s.most) * scale,
		Stdev:  math.Sqrt(max(s.squares/n-mean*mean, 0)) * scale,
		Median: percentile(50), P99: percentile(99), P999: percentile(99.9), P9999: percentile(99.99),
	}
	if trimmed {
		mean = (s.sum - float64(s.most+s.secondMost-2*s.origin)) / (n - 2)
	}
	l.Average = (float64(s.origin) + mean) * scale

	const bucketWidth = 1.05 // keeps even the widest spread to some 600 buckets
	var edge float64
	for _, bar := range s.histogram.Distribution() {
		if bar.Count == 0 {
			continue
		}
		upTo := microseconds(bar.To)
		if upTo > edge || l.Histogram == nil {
			l.Histogram, edge = append(l.Histogram, result.Bucket{}), upTo*bucketWidth
		}
		last := &l.Histogram[len(l.Histogram)-1]
		last.UpTo, last.Count = upTo, last.Count+bar.Count
	}
	return l
}

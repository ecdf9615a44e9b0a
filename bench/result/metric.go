package result

import "slices"

// Metric names a figure and its unit. It is a key in JSON and a column in CSV.
type Metric string

// The metrics. A ping-pong's latencies are half its round trips.
const (
	Latency       Metric = "latency_us" // the mean: Seconds / Operations
	LatencyMin    Metric = "latency_min_us"
	LatencyP50    Metric = "latency_p50_us"
	LatencyP99    Metric = "latency_p99_us"
	LatencyP999   Metric = "latency_p99_9_us"
	LatencyMax    Metric = "latency_max_us"
	LatencyStdev  Metric = "latency_stdev_us"
	Bandwidth     Metric = "bandwidth_mbytes_per_s" // Bytes * Operations / Seconds / 10^6
	BandwidthPeak Metric = "bandwidth_peak_mbytes_per_s"
	Rate          Metric = "rate_kmsg_per_s" // Operations / Seconds / 10^3
	CPU           Metric = "cpu_percent"     // of one core
)

// MBytesPerGbit converts a [Bandwidth] to Gb/s.
const MBytesPerGbit = 125

type metricInfo struct {
	metric     Metric
	name, unit string
	goUnit     string // in Go's benchmark format
	goScale    float64
	// better is +1 if more is better and -1 if less is. It is 0 for a figure
	// that is too noisy to fail a build, such as one that rests on a single sample.
	better float64
}

// metrics is in the order of columns.
var metrics = []metricInfo{
	{Latency, "mean", "us", "ns/op", 1e3, -1},
	{LatencyMin, "min", "us", "min-ns", 1e3, 0},
	{LatencyP50, "p50", "us", "p50-ns", 1e3, -1},
	{LatencyP99, "p99", "us", "p99-ns", 1e3, -1},
	{LatencyP999, "p99.9", "us", "p99.9-ns", 1e3, -1},
	{LatencyMax, "max", "us", "max-ns", 1e3, 0},
	{LatencyStdev, "stdev", "us", "stdev-ns", 1e3, 0},
	{Bandwidth, "bandwidth", "MB/s", "MB/s", 1, +1},
	{BandwidthPeak, "peak", "MB/s", "peak-MB/s", 1, 0},
	{Rate, "rate", "kmsg/s", "msg/s", 1e3, +1},
	{CPU, "cpu", "%cpu", "cpu-percent", 1, 0},
}

func (m Metric) info() (info metricInfo, known bool) {
	if i := slices.IndexFunc(metrics, func(info metricInfo) bool { return info.metric == m }); i >= 0 {
		return metrics[i], true
	}
	return metricInfo{}, false
}

// Unit returns the unit as a table shows it, such as "MB/s".
func (m Metric) Unit() string {
	info, _ := m.info()
	return info.unit
}

// Derive sets one of the figures that follow from a record's operations and
// time, and returns it. For [CPU], Seconds is processor time and Count the
// milliseconds that passed. It panics for any other than those, [Latency],
// [Bandwidth] and [Rate].
func (r *Record) Derive(m Metric) (value float64) {
	switch perSecond := float64(r.Operations) / r.Seconds; m {
	case Latency:
		value = 1e6 / perSecond
	case Bandwidth:
		value = float64(r.Bytes) * perSecond / 1e6
	case Rate:
		value = perSecond / 1e3
	case CPU:
		value = 1e3 / perSecond / float64(r.Count) * 100
	default:
		panic("result: " + m + " does not follow from operations and time")
	}
	if r.Figures == nil {
		r.Figures = map[Metric]float64{}
	}
	r.Figures[m] = value
	return value
}

// Gbits returns the record's bandwidth in Gb/s, or 0 if it has none.
func (r Record) Gbits() float64 { return r.Figures[Bandwidth] / MBytesPerGbit }

// metricsOf returns those that any of the records has.
func metricsOf(records ...Record) []metricInfo {
	return slices.DeleteFunc(slices.Clone(metrics), func(info metricInfo) bool {
		return !slices.ContainsFunc(records, func(r Record) bool {
			_, has := r.Figures[info.metric]
			return has
		})
	})
}

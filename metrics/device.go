package metrics

import (
	"strconv"

	"github.com/Mellanox/rdmamap"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ibex-rdma/ibex/verbs"
)

var (
	portStatistic = prometheus.NewDesc("ibex_port_statistic_total",
		"A counter of an RDMA port, under the kernel's name and in its unit, for all users of the port.",
		[]string{"device", "port", "name"}, nil)
	portReadable = prometheus.NewDesc("ibex_port_readable",
		"Whether the port's counters could be read.", []string{"device", "port"}, nil)
)

type deviceCollector struct{}

// NewDeviceCollector returns a collector of [verbs.ReadCounters] for every port
// that the host has at the time of a scrape. It opens no device, and on a host
// without one it collects nothing.
func NewDeviceCollector() prometheus.Collector { return deviceCollector{} }

func (deviceCollector) Describe(out chan<- *prometheus.Desc) {
	out <- portStatistic
	out <- portReadable
}

func (deviceCollector) Collect(out chan<- prometheus.Metric) {
	for _, device := range rdmamap.GetRdmaDeviceList() {
		for _, port := range rdmamap.GetPorts(device) {
			// An invalid metric would fail the whole scrape, just when a device is in trouble.
			readable := 0.0
			if counters, err := readCounters(device, port); err == nil {
				readable = 1
				for name, value := range counters {
					out <- prometheus.MustNewConstMetric(portStatistic, prometheus.CounterValue, float64(value), device, port, name)
				}
			}
			out <- prometheus.MustNewConstMetric(portReadable, prometheus.GaugeValue, readable, device, port)
		}
	}
}

func readCounters(device, port string) (verbs.Counters, error) {
	number, err := strconv.ParseUint(port, 10, 8)
	if err != nil {
		return nil, err
	}
	return verbs.ReadCounters(device, verbs.PortNum(number))
}

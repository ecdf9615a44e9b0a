// Package metrics exports a session's traffic and the host's RDMA counters to
// Prometheus. Nothing else in ibex imports it, so only programs that do link the
// Prometheus client.
//
//	prometheus.MustRegister(metrics.NewSessionCollector(s), metrics.NewDeviceCollector())
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ibex-rdma/ibex/session"
)

// linkCounters are summed over a link's peers, so that the number of series does
// not grow with the job. Stats keeps ended connections, so no sum ever falls.
var linkCounters = []struct {
	desc *prometheus.Desc
	of   func(session.Traffic) uint64
}{
	{linkDesc("connections", "Connections made, open or ended."), func(session.Traffic) uint64 { return 1 }},
	{linkDesc("sent_messages", "Messages sent."), func(t session.Traffic) uint64 { return t.MessagesSent }},
	{linkDesc("received_messages", "Messages received."), func(t session.Traffic) uint64 { return t.MessagesReceived }},
	{linkDesc("sent_bytes", "Bytes of messages sent."), func(t session.Traffic) uint64 { return t.BytesSent }},
	{linkDesc("received_bytes", "Bytes of messages received."), func(t session.Traffic) uint64 { return t.BytesReceived }},
	{linkDesc("sent_frames", "Frames sent. Small messages share frames."), func(t session.Traffic) uint64 { return t.FramesSent }},
	{linkDesc("received_frames", "Frames received."), func(t session.Traffic) uint64 { return t.FramesReceived }},
}

func linkDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("ibex_"+name+"_total", help, []string{"link"}, nil)
}

type sessionCollector struct{ session *session.Session }

// NewSessionCollector returns a collector of a session's traffic by link. It may
// be scraped at any thread level, and keeps its last values once the session has
// ended. To register several, label them with [prometheus.WrapRegistererWith].
func NewSessionCollector(s *session.Session) prometheus.Collector { return sessionCollector{s} }

func (sessionCollector) Describe(out chan<- *prometheus.Desc) {
	for _, counter := range linkCounters {
		out <- counter.desc
	}
}

func (c sessionCollector) Collect(out chan<- prometheus.Metric) {
	peers := c.session.Stats()
	for _, counter := range linkCounters {
		// A series that starts at zero lets rate() and alerts see a link's first use.
		sums := map[string]uint64{"shm": 0, "rc": 0, "tcp": 0}
		for _, peer := range peers {
			sums[peer.Link] += counter.of(peer.Traffic)
		}
		for link, sum := range sums {
			out <- prometheus.MustNewConstMetric(counter.desc, prometheus.CounterValue, float64(sum), link)
		}
	}
}

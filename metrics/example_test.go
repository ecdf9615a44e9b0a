package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"regexp"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ibex-rdma/ibex/metrics"
	"github.com/ibex-rdma/ibex/session"
)

func Example() {
	s, err := session.Init(context.Background(), session.Options{Name: "io"})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Free()
	registry, mux := prometheus.NewRegistry(), http.NewServeMux()

	registry.MustRegister(metrics.NewDeviceCollector())
	// The label is needed only where a process has several sessions.
	labelled := prometheus.WrapRegistererWith(prometheus.Labels{"session": "io"}, registry)
	labelled.MustRegister(metrics.NewSessionCollector(s))
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	page := httptest.NewRecorder()
	mux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	fmt.Println(regexp.MustCompile(`ibex_connections_total{link="tcp".*`).FindString(page.Body.String()))
	// Output: ibex_connections_total{link="tcp",session="io"} 0
}

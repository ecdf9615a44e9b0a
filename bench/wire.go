package bench

import (
	"fmt"
	"strings"
	"time"

	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/verbs"
)

// Wire sets the payload that rank 0 moved over rc beside what its port counted
// meanwhile. The port counts for all its users, other local ranks included.
type Wire struct {
	BytesSent, BytesReceived uint64
	Packets, Retries         []Change
}

// Change is how far a counter rose.
type Change struct {
	Counter string // the kernel's name for it
	By      uint64
}

// Drivers name their counters differently. A port shows those that it has.
var (
	packetCounters = []string{"port_xmit_packets", "port_rcv_packets", "sent_pkts", "rcvd_pkts"}
	retryCounters  = []string{
		"completer_retry_err", "rcvd_seq_err", "rcvd_rnr_err", // rxe
		"local_ack_timeout_err", "packet_seq_err", "rnr_nak_retry_err", // mlx5
		"duplicate_request", // both
	}
)

// counterLag outlasts the 10 ms for which the kernel caches a driver's counters.
const counterLag = 20 * time.Millisecond

// reading is the running totals at one moment.
type reading struct {
	sent, received uint64
	counters       verbs.Counters
}

func readWire(s *session.Session, route session.Route) (r reading, err error) {
	for _, peer := range s.Stats() {
		if peer.Link == route.Link {
			r.sent += peer.BytesSent
			r.received += peer.BytesReceived
		}
	}
	device, port, err := portOf(route)
	if err != nil {
		return reading{}, err
	}
	time.Sleep(counterLag)
	r.counters, err = verbs.ReadCounters(device, port)
	return r, err
}

func (r reading) since(before reading) Wire {
	changes := func(names []string) (changes []Change) {
		for _, name := range names {
			// A counter that fell was reset, and its change is unknown.
			if now, ok := r.counters[name]; ok && now >= before.counters[name] {
				changes = append(changes, Change{name, now - before.counters[name]})
			}
		}
		return changes
	}
	return Wire{r.sent - before.sent, r.received - before.received, changes(packetCounters), changes(retryCounters)}
}

// Retries returns the sum of a port's retry counters.
func Retries(device string, port verbs.PortNum) (sum uint64, err error) {
	counters, err := verbs.ReadCounters(device, port)
	for _, name := range retryCounters {
		sum += counters[name]
	}
	return sum, err
}

// portOf reads the "device:port" with which the path of an rc route starts.
func portOf(route session.Route) (device string, port verbs.PortNum, err error) {
	device, rest, _ := strings.Cut(route.Path, ":")
	if _, err := fmt.Sscanf(rest, "%d", &port); err != nil {
		return "", 0, fmt.Errorf("the path %q names no port", route.Path)
	}
	return device, port, nil
}

package session

import (
	"cmp"
	"context"
	"slices"

	"github.com/ibex-rdma/ibex/rndv"
)

// Route says how a peer is reached.
type Route struct {
	// Link is "shm", "rc" or "tcp", or "self" for this process.
	Link string
	// Reason says why that link was chosen, and why not a better one.
	Reason string
	// Path describes what carries the data, such as the device, port and MTU.
	Path string
	// Software is set for an RDMA device that the processor emulates, such as rxe.
	Software bool
}

// Route returns the route to a rank, and connects to it first if need be.
func (c *Comm) Route(ctx context.Context, rank int) (Route, error) {
	route, err := c.context.Route(ctx, rank)
	return Route(route), err
}

// Traffic counts what has passed between this process and one peer. It includes
// the messages of collectives. Small messages share frames.
type Traffic struct {
	MessagesSent, MessagesReceived uint64
	BytesSent, BytesReceived       uint64
	FramesSent, FramesReceived     uint64
}

// PeerStats describes one connection, open or ended.
type PeerStats struct {
	// Rank is the peer's world rank, or [Undefined] for a process outside the job.
	Rank int
	Route
	Traffic
}

// Stats describes every connection that the session has made, in rank order.
// Those to processes outside the job are summed by link once they have ended.
func (s *Session) Stats() []PeerStats {
	var stats []PeerStats
	s.engine.Survey(func(id rndv.PeerID, route rndv.Route, traffic rndv.Stats) {
		stats = append(stats, PeerStats{id.WorldRank(), Route(route), Traffic(traffic)})
	})
	slices.SortFunc(stats, func(a, b PeerStats) int { return cmp.Compare(a.Rank, b.Rank) })
	return stats
}

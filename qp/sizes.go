package qp

import (
	"os"

	"github.com/ibex-rdma/ibex/verbs"
)

// maxFrame holds an 8 KiB message and its header. It is a whole number of cache lines.
const maxFrame = 8<<10 + 64

// sizes are the depths of a hub's queues.
type sizes struct {
	// Receive buffers.
	reserve int // that each peer can always count on
	lent    int // shared, for busy peers
	slack   int // never lent, so that a reply grants credit without reposting first

	staging     int // send buffers, shared
	frames      int // send queue slots of one connection, for frames
	pieces      int // and for pieces of transfers
	accesses    int // slots of its lane
	completions int
}

// Adapters add one to a completion queue's size and round up to a power of two.
var (
	defaultSizes  = sizes{reserve: 4, lent: 56, slack: 8, staging: 40, frames: 46, pieces: 16, accesses: 16, completions: 1<<12 - 1}
	smallestSizes = sizes{reserve: minReserve, staging: 1, frames: 1, pieces: 1, accesses: 2, completions: 1<<5 - 1}
)

// closingSlots are the send queue slots kept for the goodbye and the drain marker.
const closingSlots = 2

// What hardware pins for its own queues, beside our buffers.
const (
	completionBytes = 64
	requestBytes    = 256
)

func (s sizes) sendDepth() int { return s.frames + s.pieces + closingSlots }

// slots counts the send queues of both of a connection's queue pairs.
func (s sizes) slots() int { return s.sendDepth() + s.accesses }

// hubBytes is the locked memory of a hub that has no connection yet.
func (s sizes) hubBytes() int {
	return (s.lent+s.slack+s.staging)*maxFrame + (s.completions+1)*completionBytes
}

// firstBytes is the locked memory of a hub and its first connection, allowing
// for slabs of buffers that begin or end within a page.
func (s sizes) firstBytes() int {
	return s.hubBytes() + s.reserve*maxFrame + s.slots()*requestBytes + 4*os.Getpagesize()
}

// within halves the queues until a hub leaves a third of the free locked
// memory for its connections and their transfers, or can shrink no further.
func (s sizes) within(free int) sizes {
	for s.hubBytes() > free-free/3 || s.firstBytes() > free {
		if s.staging /= 2; s.staging <= smallestSizes.staging {
			return smallestSizes
		}
		s.lent, s.slack, s.completions = s.lent/2, s.slack/2, s.completions/2
	}
	return s
}

// private returns the sizes for a device without shared receive queues, where
// every connection has a pool to itself.
func (s sizes) private() sizes {
	s.lent, s.slack = s.lent/7, s.slack/2
	return s
}

// tuning is what differs between an adapter and a device that the processor emulates.
type tuning struct {
	inline  int   // bytes asked for; the device may grant fewer
	piece   int   // the most bytes in one read or write
	timeout uint8 // for an acknowledgement: 4.096 µs times 2 to this power
	// lastWQE says that the device reports when a failed QP has left its SRQ.
	lastWQE bool
}

func tuningFor(device verbs.DeviceAttr) tuning {
	if device.Software {
		// rxe moves a piece inside the post, with the engine's lock held.
		return tuning{inline: 512, piece: 256 << 10, timeout: 16}
	}
	// With its headers, this much inline data fills four of mlx5's 64-byte blocks.
	return tuning{inline: 220, piece: 1 << 20, timeout: 18, lastWQE: true}
}

const (
	// retries is the most that still ends: rxe takes 7 to mean for ever. It also
	// serves for RNR, so that a fault in the credits fails instead of hanging.
	retries = 6
	// maxReadDepth is a power of two, since devices round others differently.
	maxReadDepth = 16
)

// Package link defines what the protocol engine needs from a transport: ordered
// frames, an optional way to move remote memory, and a way to sleep. It is a
// building block, not a stable API.
//
// # Locking
//
// Links do no locking on the data path. The engine holds its [Host] lock around
// every method of [Link], [Conn], [Mover] and [Region] unless the method says
// otherwise, and none of those methods waits for a peer.
//
// A link calls a [Sink] only from inside [Link.Poll], and a Sink never calls
// back into the link.
package link

import (
	"context"
	"net/netip"
	"os"
	"sync"
)

// Host is the engine, as its links see it.
type Host interface {
	// Locker is the engine's lock, for Connect and for a link's own goroutines.
	sync.Locker
	Notifier
}

// Notifier is how a link ends the engine's sleep. Its methods need no lock.
type Notifier interface {
	// Watch wakes the engine each time fd turns readable (edge-triggered).
	Watch(fd int) error
	// WatchOnce wakes the engine once, as soon as fd is readable. It suits
	// descriptors that carry data, which must stay quiet while the engine spins.
	WatchOnce(fd int) error
	// Unwatch must precede closing a watched descriptor.
	Unwatch(fd int)
	// Wake ends the current sleep, or else the next one.
	Wake()
}

// Link is one transport of one session, shared by all its connections.
type Link interface {
	// Name is the link's name in IBEX_LINK.
	Name() string

	// Connect makes a connection while the peer's link does the same. It runs
	// without the lock, may block, and may run for several peers at once. An
	// error says why this link cannot reach the peer, and leaves nothing behind.
	Connect(ctx context.Context, h Handshake) (Conn, error)

	// Poll delivers a bounded batch of what has happened to the sinks and
	// reports whether there was anything. The engine spins on it, so finding
	// nothing must be cheap. No reservation is open during a Poll.
	Poll() bool

	// Arm asks for a wake-up when Poll next has something to deliver, or when a
	// connection that refused its last Reserve has room. It returns false if
	// either may already be so; the engine then polls and asks again. One
	// wake-up spends the request. The engine may go on using an armed link,
	// and is then also woken for whatever its own calls make due.
	Arm() bool

	// Adopt prepares m for transfers. It cannot fail: memory that a link could
	// not prepare is treated like any other.
	Adopt(m *Memory)
	// Forget undoes Adopt. Regions inside m stay valid until they are released.
	Forget(m *Memory)

	// Close releases everything, started or not, without calling any sink. It
	// runs without the lock, after every Connect has returned and all other use
	// has stopped. Once it returns, no caller's memory is touched again.
	Close() error
}

// Memory is a page-aligned buffer that other processes on the host can map.
type Memory struct {
	Bytes []byte
	// File is the sealed memfd behind Bytes, open until Forget or Link.Close returns.
	File *os.File
}

// Endpoint is a link's description of its end of a connection, opaque to others.
type Endpoint struct {
	Data []byte
	// Files are duplicated into the peer, which then owns its copies.
	Files []*os.File
}

// Handshake is the authenticated channel over which two links connect.
type Handshake interface {
	// Swap sends mine and returns what the peer passed to its matching Swap. It
	// fails if the peer's Connect has returned instead.
	Swap(ctx context.Context, mine Endpoint) (Endpoint, error)
	// Leader is true at exactly one end, to break ties.
	Leader() bool
	// PassesFiles reports whether the peer shares this kernel, so that an
	// Endpoint may carry Files. Both ends get the same answer.
	PassesFiles() bool
	// Addrs returns the addresses by which the two hosts reach each other.
	Addrs() (local, remote netip.Addr)
	// Socket returns a new TCP connection to the peer, which calls Socket at the
	// same step. The caller owns the descriptor, which is outside Go's netpoller.
	Socket(ctx context.Context) (*os.File, error)
}

// Traits describe a connection. Both ends have the same MaxFrame.
type Traits struct {
	// MaxFrame is the largest frame in bytes, at least MinFrame.
	MaxFrame int
	// Solo is how many messages of a burst are worth a frame each, before the
	// engine starts to pack them. It is 1 where a frame costs a doorbell or a
	// system call.
	Solo int
	// Path tells people what carries the frames, such as "rxe0:1, RoCE v2, MTU 4096".
	Path string
	// Software marks an RDMA device that the processor emulates.
	Software bool
}

// MinFrame is the least MaxFrame that a link may have.
const MinFrame = 256

// Conn carries frames to and from one peer: whole, once, and in order.
type Conn interface {
	Traits() Traits

	// Start names the sink. Neither end sends before both have started.
	Start(Sink)

	// Reserve returns room for the next frame, between n and MaxFrame bytes
	// long, or nil if there is none now or the connection has failed. Room
	// comes back as the peer's engine polls, whatever its program does. Every
	// reservation ends in Commit, Shutdown or Cut.
	Reserve(n int) []byte
	// Commit sends the first n > 0 bytes of the reservation. The frame then
	// needs no further call to leave, except on a link whose kernel buffer is
	// full, where Poll sends the rest.
	Commit(n int)

	// Shutdown ends the connection once the committed frames are out of this
	// process's hands, which takes no help from the peer's process.
	Shutdown()
	// Cut ends the connection at once, abandoning frames, transfers and any
	// reservation. It may follow Shutdown, and may precede Start, in which
	// case no Closed comes.
	Cut()
}

// Sink receives the events of one connection.
type Sink interface {
	// Frame delivers a frame, which is valid until the call returns. It may lie
	// in memory that the peer can still write, so read each field once.
	Frame(frame []byte)
	// Moved reports that a Read or Write has succeeded in full.
	Moved(Token)
	// Moving reports that a transfer, ours or the peer's, has got further. A link
	// calls it if a few megabytes can take seconds, lest that pass for a stall.
	Moving()
	// Failed reports, at most once, that the connection is broken, after the
	// frames that arrived intact. Only Closed follows, once the engine cuts it.
	Failed(error)
	// Closed is the only event after Shutdown or Cut, and the last. From then
	// on this connection touches no region, and no Read that the peer has not
	// yet finished can succeed.
	Closed()
}

// Carrier is a [Conn] that knows a faster way than copy to send the bulk of a
// frame.
type Carrier interface {
	// LeastCarried is the shortest tail that is worth ending a frame for.
	LeastCarried() int
	// CommitWith is Commit for a frame that goes on with tail, which is not empty.
	// The reservation has room for it, and tail is not used after the call.
	CommitWith(n int, tail []byte)
}

// Token names a transfer to the engine that started it.
type Token uint64

// Role says which way data moves through a region.
type Role uint8

// The roles of a region.
const (
	Source Role = iota // read by the peer's Read and by our Write
	Target             // written by the peer's Write and by our Read
)

// Key lets a peer address a region. Adding n to Addr moves n bytes into it.
type Key struct {
	Addr uint64
	ID   uint32
}

// Region is a buffer that has been made ready for the transfers of one Conn.
type Region interface {
	// Key returns the key of the buffer's first byte, or false if the peer
	// cannot reach the buffer and it serves only our own Read or Write.
	Key() (Key, bool)
	// Release ends the region. Its transfers have ended, or Closed has come.
	Release()
}

// Mover is a [Conn] that can move memory without copying it through frames.
// Transfers have any size above zero, queue without limit, and are not ordered
// with frames. One that fails breaks the connection. A Write's bytes arrive ahead
// of any frame that is committed after its Moved. Where sources have no keys, a
// Write may need the peer to poll.
type Mover interface {
	// Prepare makes buf ready for its role. It returns nil if it cannot, or if
	// frames would be faster; the engine then sends the data in frames.
	Prepare(buf []byte, role Role) Region
	// Read fills part, which lies in the Target local, from the peer's memory.
	Read(local Region, part []byte, from Key, t Token)
	// Write copies part, which lies in the Source local, to the peer's memory.
	// It is called only with a key that the peer's Target gave.
	Write(local Region, part []byte, to Key, t Token)
}

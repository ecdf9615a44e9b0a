package linktest

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/ibex-rdma/ibex/link"
)

// End is one end of a connection and its [link.Sink]. It sends numbered frames,
// checks those that arrive, and fails the test if events break the Sink's rules.
type End struct {
	Node *Node
	Conn link.Conn

	// Sent and Received are the lengths of the frames so far.
	Sent, Received []int
	// Tokens are the transfers that have succeeded.
	Tokens []link.Token
	// Motions counts the calls of Moving.
	Motions int
	// Err is what Failed reported.
	Err error
	// IsClosed is set by Closed.
	IsClosed bool

	ended bool // by Shutdown or Cut
}

const noiseSpan = 1 << 16

var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 2*noiseSpan)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// pattern returns the block of at most noiseSpan bytes that goes with a number.
func pattern(number, size int) []byte {
	return noise()[number*2579%noiseSpan:][:min(size, noiseSpan)]
}

// Fill writes bytes that depend on their position and on seed.
func Fill(buf []byte, seed int) {
	for ; len(buf) > 0; seed++ {
		buf = buf[copy(buf, pattern(seed, len(buf))):]
	}
}

// Filled reports whether buf holds what Fill writes.
func Filled(buf []byte, seed int) bool {
	for ; len(buf) > 0; seed++ {
		rest, ok := bytes.CutPrefix(buf, pattern(seed, len(buf)))
		if !ok {
			return false
		}
		buf = rest
	}
	return true
}

// Start starts the connection with e as its sink.
func (e *End) Start() { e.Node.Do(func() { e.Conn.Start(e) }) }

// Shutdown shuts the connection down.
func (e *End) Shutdown() { e.ended = true; e.Node.Do(e.Conn.Shutdown) }

// Cut cuts the connection.
func (e *End) Cut() { e.ended = true; e.Node.Do(e.Conn.Cut) }

// MaxFrame is the connection's largest frame.
func (e *End) MaxFrame() (size int) {
	e.Node.Do(func() { size = e.Conn.Traits().MaxFrame })
	return size
}

// Send commits the next frame, of size bytes, and reports whether there was room.
func (e *End) Send(size int) bool { return e.send(size, func(int) int { return size }) }

// send reserves ask bytes, then commits as many as use picks from those it got.
func (e *End) send(ask int, use func(room int) int) bool {
	e.Node.Host.Lock()
	defer e.Node.Host.Unlock()
	room := e.Conn.Reserve(ask)
	if room == nil {
		return false
	}
	if limit := e.Conn.Traits().MaxFrame; len(room) < ask || len(room) > limit {
		e.Node.tb.Errorf("Reserve(%d) gave %d bytes, and MaxFrame is %d", ask, len(room), limit)
	}
	size := use(len(room))
	// What lies past the committed bytes must not be taken for a frame.
	Fill(room[:max(ask, size)], len(e.Sent))
	if head := len(e.Sent) % 3 * headerSize; head > 0 && head < size {
		tail := slices.Clone(room[head:size])
		clear(room[head:size])
		commit(e.Conn, room, head, tail)
		clear(tail)
	} else {
		e.Conn.Commit(size)
	}
	e.Sent = append(e.Sent, size)
	return true
}

// commit sends the first n bytes of room and then tail, in the connection's best way.
func commit(conn link.Conn, room []byte, n int, tail []byte) {
	if carrier, ok := conn.(link.Carrier); ok {
		carrier.CommitWith(n, tail)
	} else {
		conn.Commit(n + copy(room[n:], tail))
	}
}

func (e *End) event(name string) {
	switch tb := e.Node.tb; {
	case !e.Node.polling:
		tb.Errorf("%s came outside Poll", name)
	case e.IsClosed:
		tb.Errorf("%s came after Closed", name)
	case name == "Closed":
		if !e.ended {
			tb.Error("Closed came without Shutdown or Cut")
		}
	case e.ended:
		tb.Errorf("%s came after Shutdown or Cut", name)
	case e.Err != nil:
		tb.Errorf("%s came after Failed(%v)", name, e.Err)
	}
}

func (e *End) Frame(frame []byte) {
	e.event("Frame")
	if !Filled(frame, len(e.Received)) {
		e.Node.tb.Errorf("frame %d, of %d bytes, is not what was sent", len(e.Received), len(frame))
	}
	e.Received = append(e.Received, len(frame))
}

func (e *End) Moved(t link.Token) {
	e.event("Moved")
	e.Tokens = append(e.Tokens, t)
}

func (e *End) Moving() {
	e.event("Moving")
	e.Motions++
}

func (e *End) Failed(err error) {
	e.event("Failed")
	if err == nil {
		e.Node.tb.Error("Failed gave no cause")
	}
	e.Err = err
}

func (e *End) Closed() {
	e.event("Closed")
	e.IsClosed = true
}

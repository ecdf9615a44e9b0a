package rndv

// A stream is a guest whose one context carries bytes instead of messages. They
// travel as Eager records under a window of credit, so neither end ever learns
// a key or an address of the other's. The context is bound from the start.

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
)

// The tags of a stream's records.
const (
	streamData = iota
	streamEnd
)

// Stream is a reliable byte stream in each direction. Its methods may be called
// concurrently, and fail as those of a TCP connection do.
type Stream struct {
	// A call holds its turn, outside the engine's lock, until it returns.
	readTurn, writeTurn sync.Mutex

	engine  *Engine
	channel *channel
	closed  bool

	reading, writing direction
	sending          *op // the piece of a Write that waits for the link
	streamInbound
}

// OpenStream takes over a connection to a stranger, who does the same. The engine
// has [Config.Strangers] set, and is not freed until its streams are closed.
func (e *Engine) OpenStream(conn link.Connection) (*Stream, error) {
	guest := e.NewGuest()
	conn.Conn = link.FramesOnly(conn.Conn)
	defer e.Attach(guest, conn, nil)

	var family wire.Family
	binary.LittleEndian.PutUint64(family[:], uint64(guest))
	c, err := e.OpenContext(family, []PeerID{guest, e.cfg.Self}, Hints{EagerLimit: streamWindow})
	if err != nil {
		return nil, err
	}
	e.lock()
	defer e.unlock()
	c.drop() // nothing looks it up, and each connect and loss visits them all
	s := &Stream{engine: e, channel: c.channelTo(0)}
	s.channel.bound = true
	s.channel.peer.byteStream, s.channel.peer.credit = s, streamWindow
	return s, nil
}

// Route says how the peer is reached.
func (s *Stream) Route() Route { return s.channel.peer.route }

// Read waits for at least one byte. It returns io.EOF only after all that the
// peer wrote before it closed.
func (s *Stream) Read(buf []byte) (int, error) {
	s.readTurn.Lock()
	defer s.readTurn.Unlock()
	e, p := s.engine, s.channel.peer
	e.lock()
	defer e.unlock()
	for {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case len(buf) == 0:
			return 0, nil
		case s.reading.expired:
			return 0, os.ErrDeadlineExceeded
		case !s.unread.empty():
			n := s.unread.take(buf)
			if s.free(n) {
				s.sendNotes()
			}
			return n, nil
		case s.reading.ended || p.sentAck:
			return 0, io.EOF
		case p.gone != nil:
			return 0, s.loss()
		}
		s.into = buf
		s.wait(&s.reading)
		n := len(buf) - len(s.into)
		if s.into = nil; n > 0 {
			return n, nil
		}
	}
}

// Write returns how many bytes the link has taken, which is all unless it fails.
func (s *Stream) Write(buf []byte) (written int, err error) {
	s.writeTurn.Lock()
	defer s.writeTurn.Unlock()
	for {
		n, err := s.writePiece(buf[written:])
		if written += n; err != nil || written == len(buf) {
			return written, err
		}
	}
}

// writePiece sends at most a frame's worth, or waits for credit and sends nothing.
// It takes the lock, so a long Write lets other calls in.
func (s *Stream) writePiece(buf []byte) (int, error) {
	e, ch, p := s.engine, s.channel, s.channel.peer
	e.lock()
	defer e.unlock()
	n := min(len(buf), p.dataLimit(), p.credit-messageOverhead)
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case s.writing.expired:
		return 0, os.ErrDeadlineExceeded
	case s.writing.ended || p.sentAck:
		return 0, syscall.EPIPE
	case p.gone != nil:
		return 0, s.loss()
	case len(buf) == 0:
		return 0, nil
	case n <= 0:
		s.wait(&s.writing)
		return 0, nil
	case ch.sendNow(streamData, buf[:n]):
		p.departNow()
		return n, nil
	}
	o, err := ch.context.start(&Spec{Buf: buf[:n], Rank: ch.rank, Tag: streamData, Kind: Send})
	if err != nil {
		return 0, err
	}
	s.sending = o
	status := e.see(context.Background(), o) // if it fails, the next piece finds out why
	s.sending = nil
	e.release(o)
	return status.Bytes, nil
}

// loss describes a peer that went without closing. It keeps only the text of
// the cause, which is often the control channel's io.EOF.
func (s *Stream) loss() error {
	return fmt.Errorf("%w: %s", syscall.ECONNRESET, s.channel.peer.gone.Error())
}

// CloseWrite ends the peer's reads after what has been written.
func (s *Stream) CloseWrite() error {
	return s.whileOpen(func() {
		if !s.writing.ended {
			s.writing.ended = true
			s.interrupt(&s.writing) // or the note would pass a waiting piece
			s.channel.peer.note(wire.Header{Kind: wire.Eager, Word: streamEnd}, nil)
			s.sendNotes()
		}
	})
}

// Close ends both directions. So that the process may then exit, it waits for the
// peer's engine to confirm what was written: for the grace time in the call, and
// for the rest of the linger time in the background.
func (s *Stream) Close() error {
	return s.whileOpen(func() {
		e, p := s.engine, s.channel.peer
		s.retire()
		p.sayClose()
		e.progress()
		if p.stats.MessagesSent == 0 {
			return
		}
		var closing direction
		s.setDeadline(&closing, time.Now().Add(e.cfg.Grace))
		for !p.gotAck && !p.over && !closing.expired {
			s.wait(&s.writing)
		}
		s.setDeadline(&closing, time.Time{})
	})
}

// Reset closes the stream at once, and fails the peer's calls with cause.
func (s *Stream) Reset(cause error) {
	_ = s.whileOpen(func() {
		s.retire()
		s.channel.peer.cut(cause)
		s.engine.progress()
	})
}

func (s *Stream) retire() {
	s.closed = true
	s.unread.discard()
	for _, d := range [...]*direction{&s.reading, &s.writing} {
		s.setDeadline(d, time.Time{})
		s.interrupt(d)
	}
	s.channel.context.retire()
}

// whileOpen runs f under the lock, unless the stream is closed.
func (s *Stream) whileOpen(f func()) error {
	s.engine.lock()
	defer s.engine.unlock()
	if s.closed {
		return net.ErrClosed
	}
	f()
	return nil
}

// sendNotes does not poll, which would store bytes that the next Read can take directly.
func (s *Stream) sendNotes() {
	s.engine.pumpBusy()
	s.engine.flush()
}

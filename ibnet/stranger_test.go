package ibnet

import (
	"io"
	"log/slog"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/link/shm"
)

// stranger is a peer with no engine: it sends what the test says, and never polls.
type stranger struct {
	link.Connection
	t *testing.T
}

func newStranger(t *testing.T, address string) stranger {
	node, s := linktest.MustOpen(t, shm.OpenForStrangers), stranger{t: t}
	door := mesh.NewDoor(node.Host, []link.Link{node.Link}, patience, slog.New(slog.DiscardHandler))
	defer door.Close(nil)
	require.NoError(t, door.Dial(t.Context(), "tcp", address, pass(""), 0, func(g mesh.Guest) { s.Connection = g.Connection }))
	t.Cleanup(func() { s.Control.Close() })
	require.NoError(t, s.Control.Send(wire.Signal{Kind: wire.Ready}.Marshal()))
	return s
}

func (s stranger) send(frame []byte) {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		if room := s.Conn.Reserve(len(frame)); room != nil {
			s.Conn.Commit(copy(room, frame))
			return
		}
		require.Less(s.t, time.Since(start), patience)
	}
}

// dismissal waits to be cut off, and returns the reason given.
func (s stranger) dismissal() string {
	for {
		msg, err := s.Control.Recv()
		require.NoError(s.t, err)
		signal, err := wire.ParseSignal(msg)
		require.NoError(s.t, err)
		if signal.Kind == wire.Broken {
			return signal.Fault.Text
		}
	}
}

func TestStrangerBreaksOnlyItsOwnConnection(t *testing.T) {
	forbidLeaks(t)
	o := on(t, "shm")
	l := listen(t, o)
	a, b := connect(t, l, o)

	record := func(kind wire.Kind, word uint64, body []byte) []byte {
		return wire.Header{Kind: kind, Word: word}.Append(nil, body)
	}
	const piece = 32 << 10
	for name, c := range map[string]struct {
		frame []byte
		count int
		want  string
	}{
		"bind":          {record(wire.Bind, 0, wire.Name{}.Append(nil)), 1, "no place in a stream"},
		"offer":         {record(wire.Offer, 0, wire.Transfer{Request: 1, Length: 1 << 30}.Append(nil)), 1, "no place in a stream"},
		"flush":         {record(wire.Flush, 1, nil), 1, "no place in a stream"},
		"other tag":     {record(wire.Eager, 7, nil), 1, "no place in a stream"},
		"other channel": {wire.Header{Kind: wire.Eager, Channel: 1}.Append(nil, nil), 1, "no place in a stream"},
		"credit":        {record(wire.Credit, 1, nil), 1, "more credit"},
		"noise":         {noise(10), 1, "malformed"},
		"flood":         {record(wire.Eager, 0, noise(piece)), window/piece + 1, "beyond the window"},
	} {
		t.Run(name, func(t *testing.T) {
			s, victim := newStranger(t, l.Addr().String()), accept(t, l)
			for range c.count {
				s.send(c.frame)
			}
			assert.Contains(t, s.dismissal(), c.want)
			stored, err := io.Copy(io.Discard, victim)
			assertOpError(t, err, "read", syscall.ECONNRESET)
			assert.LessOrEqual(t, stored, int64(window))
			converse(t, a, b)
		})
	}
}

func TestStrangerThatNeverPollsHoldsUpNobody(t *testing.T) {
	forbidLeaks(t)
	o := Options{Link: "shm", Grace: moment, Linger: moment}
	l := listen(t, o)
	s, victim := newStranger(t, l.Addr().String()), accept(t, l)
	writing := later(func() error { return write(victim, make([]byte, window)) })
	a, b := connect(t, l, o)
	converse(t, a, b)

	require.NoError(t, victim.Close())
	assert.Error(t, <-writing)
	for err := error(nil); err == nil; { // until the linger time has ended the connection
		_, err = s.Control.Recv()
	}
}

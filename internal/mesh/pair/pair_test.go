package pair

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/link"
)

// A countingLink swaps once, and counts the connections that are not cut.
type countingLink struct {
	link.Link
	name string
	live *int
}

type countedConn struct {
	link.Conn
	live *int
}

func (l countingLink) Name() string { return l.name }

func (l countingLink) Connect(ctx context.Context, h link.Handshake) (link.Conn, error) {
	if _, err := h.Swap(ctx, link.Endpoint{}); err != nil {
		return nil, err
	}
	*l.live++
	return countedConn{live: l.live}, nil
}

func (c countedConn) Cut() { *c.live-- }

func message(kind channel.Kind, body string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{byte(kind), 0}, uint32(len(body))), body...)
}

// negotiateWith runs one end against a peer that has the key, says fixed bytes
// and hangs up. No job and no socket is involved.
func negotiateWith(t *testing.T, says []byte) (link.Connection, error) {
	ours, theirs := net.Pipe()
	config := channel.Config{Key: []byte("key")}
	var peer sync.WaitGroup
	defer peer.Wait()
	defer ours.Close()
	peer.Go(func() {
		defer theirs.Close()
		if _, err := config.Server(t.Context(), theirs); err == nil {
			peer.Go(func() { _, _ = io.Copy(io.Discard, theirs) })
			_, _ = theirs.Write(says)
		}
	})
	ch, err := config.Client(t.Context(), ours)
	require.NoError(t, err)

	live := 0
	links := []link.Link{countingLink{name: "shm", live: &live}, countingLink{name: "rc", live: &live}}
	c, err := End{Channel: ch, Links: links, Host: new(sync.Mutex)}.Negotiate(t.Context())
	if err == nil {
		c.Conn.Cut()
	}
	require.Zero(t, live, "a connection was neither returned nor cut")
	return c, err
}

func FuzzNegotiate(f *testing.F) {
	offer, swap := message(channel.Offer, `["rc","shm","rc"]`), message(channel.Swap, "")
	f.Add(slices.Concat(offer, swap, message(channel.Verdict, `""`)))
	f.Add(slices.Concat(offer, swap, message(channel.Verdict, `"no"`), swap, message(channel.Control, "")))
	f.Add(slices.Concat(offer, slices.Repeat(swap, 2*maxAhead)))
	f.Add(message(channel.Offer, `null`))
	f.Fuzz(func(t *testing.T, says []byte) {
		if c, err := negotiateWith(t, says); err == nil {
			require.Contains(t, []string{"shm", "rc"}, c.Link)
		}
	})
}

func TestBothEndsTryLinksInOneOrder(t *testing.T) {
	leader, follower := []string{"tcp", "rc"}, []string{"shm", "rc", "tcp"}
	want := []string{"shm", "tcp", "rc"}
	require.Equal(t, want, End{Leader: true}.order(leader, follower))
	require.Equal(t, want, End{}.order(follower, leader))
}

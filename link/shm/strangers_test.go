package shm

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
)

func TestConformanceForStrangers(t *testing.T) {
	linktest.Run(t, func(t *testing.T, host link.Host) link.Link {
		l, err := OpenForStrangers(host)
		require.NoError(t, err)
		return l
	})
}

// crowd is a server with connections that have all dozed off.
type crowd struct {
	server      *linktest.Node
	ours, peers []*linktest.End
}

func newCrowd(t *testing.T) (c crowd) {
	c.server = linktest.MustOpen(t, OpenForStrangers)
	for range alwaysPolled + 1 {
		ours, peer := linktest.Connect(t, c.server, linktest.MustOpen(t, OpenForStrangers))
		c.ours, c.peers = append(c.ours, ours), append(c.peers, peer)
	}
	for range sweepLooks / alwaysPolled {
		c.server.Poll()
	}
	require.Empty(t, c.server.Link.(*shmLink).polled)
	return c
}

func behind(e *linktest.End) *conn {
	return e.Conn.(struct {
		link.Conn
		link.Carrier
	}).Conn.(*conn)
}

// checkWakes has a peer send while the server is armed.
func (c crowd) checkWakes(t *testing.T, i int) {
	for !c.server.Arm() {
		c.server.Poll()
	}
	sent := make(chan bool)
	go func() { sent <- c.peers[i].Send(100) }()
	require.NoError(t, c.server.Await(func() bool { return len(c.ours[i].Received) > 0 }))
	require.True(t, <-sent)
}

func TestDozingRingIsRoused(t *testing.T) {
	c := newCrowd(t)
	c.checkWakes(t, 0)

	require.True(t, c.peers[1].Send(100))
	assert.True(t, c.server.Poll(), "one Poll finds a frame that has arrived")

	for room := true; room; {
		room = c.ours[2].Send(maxFrame)
	}
	require.True(t, c.server.Arm())
	c.peers[2].Node.Poll()
	assert.False(t, c.server.Arm(), "there is room now")

	c.ours[3].Cut()
	require.NoError(t, c.server.Await(func() bool { return c.ours[3].IsClosed }))
	l := c.server.Link.(*shmLink)
	assert.Len(t, l.polled, 3)
	assert.Equal(t, len(c.ours)-4, l.strangers.dozing)
}

func TestStrangerHarmsOnlyItsOwnConnection(t *testing.T) {
	for name, c := range map[string]struct {
		act  func(*conn)
		want error
	}{
		"noise":      {func(c *conn) { _, _ = rand.NewChaCha8([32]byte{}).Read(c.mapping) }, errCorrupt},
		"withdrawal": {func(c *conn) { c.out.publish(0) }, errCorrupt},
		"hang-up":    {func(c *conn) { _ = unix.Shutdown(c.files, unix.SHUT_RDWR) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			all := newCrowd(t)
			stranger := behind(all.peers[0])
			assert.Negative(t, stranger.peerBell, "it holds no doorbell that others use")
			c.act(stranger)
			stranger.ringBell()
			all.checkWakes(t, 1)
			assert.Equal(t, c.want, all.ours[0].Err)
		})
	}
}

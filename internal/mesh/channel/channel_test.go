package channel

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/link"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var testConfig = Config{Key: []byte("key"), Service: "test", Liveness: time.Minute}

func sockets(t *testing.T) (client, server net.Conn) {
	l, err := ListenTCP("127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	client, err = net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	server, err = l.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { client.Close(); server.Close() })
	return client, server
}

func meet(t *testing.T, client, server Config) (a, b *Channel, clientErr, serverErr error) {
	dialled, accepted := sockets(t)
	done := make(chan struct{})
	go func() {
		b, serverErr = server.Server(t.Context(), accepted)
		close(done)
	}()
	a, clientErr = client.Client(t.Context(), dialled)
	<-done
	return a, b, clientErr, serverErr
}

func connected(t *testing.T, c Config) (a, b *Channel) {
	a, b, clientErr, serverErr := meet(t, c, c)
	require.NoError(t, clientErr)
	require.NoError(t, serverErr)
	return a, b
}

// A script is a connection whose peer says fixed bytes and hangs up.
type script struct {
	net.Conn
	says  io.Reader
	heard bytes.Buffer
}

func saying(parts ...[]byte) *script { return &script{says: bytes.NewReader(bytes.Join(parts, nil))} }

func (s *script) Read(b []byte) (int, error)      { return s.says.Read(b) }
func (s *script) Write(b []byte) (int, error)     { return s.heard.Write(b) }
func (s *script) Close() error                    { return nil }
func (s *script) SetReadDeadline(time.Time) error { return nil }

func TestBothEndsLearnOfAWrongKey(t *testing.T) {
	for _, other := range []Config{{Key: []byte("other"), Service: "test"}, {Key: testConfig.Key, Service: "other"}} {
		_, _, clientErr, serverErr := meet(t, other, testConfig)
		assert.ErrorIs(t, clientErr, ErrWrongKey)
		assert.ErrorIs(t, serverErr, ErrWrongKey)
	}
}

func TestReplayedProofIsRefused(t *testing.T) {
	client, server := newGreeting(), newGreeting()
	_, err := testConfig.Server(t.Context(), saying(client[:], testConfig.proof("client", client, server)))
	assert.ErrorIs(t, err, ErrWrongKey)
	_, err = testConfig.Client(t.Context(), saying(server[:], testConfig.proof("server", client, server)))
	assert.ErrorIs(t, err, ErrWrongKey)
}

func TestEchoProvesNothing(t *testing.T) {
	echo := new(script)
	echo.says = &echo.heard
	_, err := testConfig.Client(t.Context(), echo)
	assert.ErrorIs(t, err, ErrWrongKey)
}

func TestAnotherVersionIsRefusedByName(t *testing.T) {
	const future = magic + "\x01\x00"
	for _, side := range []func(context.Context, net.Conn) (*Channel, error){testConfig.Client, testConfig.Server} {
		peer := saying([]byte(future))
		_, err := side(t.Context(), peer)
		assert.ErrorContains(t, err, fmt.Sprintf("wire version 256 and this process has %d", Version))
		assert.NoError(t, new(greeting).read(&peer.heard), "the peer hears our version too")
	}
}

func TestStrangerHearsNothing(t *testing.T) {
	peer := saying([]byte("GET / HTTP/1.1\r\n\r\n"))
	_, err := testConfig.Server(t.Context(), peer)
	assert.ErrorIs(t, err, ErrStranger)
	assert.Zero(t, peer.heard.Len())
}

func TestInterruptedRecvSparesTheChannel(t *testing.T) {
	a, b := connected(t, testConfig)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := b.Recv(ctx, MaxBody)
	require.ErrorIs(t, err, context.Canceled)

	require.NoError(t, a.SendValue(Offer, "x"))
	var got string
	require.NoError(t, b.Expect(t.Context(), Offer, &got))
	assert.Equal(t, "x", got)
}

func TestLongRefusalArrivesClipped(t *testing.T) {
	peer := saying()
	(&Channel{conn: peer}).Refuse(&link.AbortError{Rank: 3, Text: strings.Repeat("\x00", 1<<17)})
	_, err := (&Channel{conn: saying(peer.heard.Bytes())}).Recv(t.Context(), 0)
	var abort *link.AbortError
	require.ErrorAs(t, err, &abort)
	assert.Equal(t, link.AbortError{Rank: 3, Text: strings.Repeat("\x00", 4096)}, *abort)
}

func TestPostNeverWaits(t *testing.T) {
	a, _ := connected(t, testConfig)
	var err error
	for sent := 0; err == nil && sent < 1<<28; sent += MaxBody {
		err = a.Post(Message{Kind: Control, Body: make([]byte, MaxBody)})
	}
	assert.ErrorContains(t, err, "unread")
}

// deafen makes c's socket drop every packet, until the result is called.
func deafen(t *testing.T, c *Channel) (restore func()) {
	socket := c.conn.(syscall.Conn)
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	require.NoError(t, withFD(socket, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
	}))
	return func() {
		require.NoError(t, withFD(socket, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) }))
	}
}

func TestCutWireIsNoticedAndSilenceIsNot(t *testing.T) {
	c := testConfig
	c.Liveness = time.Second
	quiet, quietPeer := connected(t, c)
	cut, cutPeer := connected(t, c)
	deafen(t, cut)
	deafen(t, cutPeer)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := cut.Recv(ctx, MaxBody)
	require.ErrorIs(t, err, syscall.ETIMEDOUT)

	require.NoError(t, quietPeer.Send(Message{Kind: Control}))
	require.NoError(t, quiet.Expect(ctx, Control, nil))
}

func TestLastMessageSurvivesLossAndClose(t *testing.T) {
	a, b := connected(t, testConfig)
	require.NoError(t, b.Send(Message{Kind: Control})) // unread data would turn a plain close into a reset
	restore := deafen(t, b)
	require.NoError(t, a.Post(Message{Kind: Control}))
	require.NoError(t, a.Close())
	restore()
	require.NoError(t, b.Expect(t.Context(), Control, nil))
	assert.True(t, HungUp(b.Expect(t.Context(), Control, nil)))
}

func TestUnwantedFilesAreClosed(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	var ends [2]*Channel
	for i, fd := range fds {
		f := os.NewFile(uintptr(fd), "")
		conn, err := net.FileConn(f)
		require.NoError(t, err)
		f.Close()
		ends[i] = &Channel{conn: conn}
		defer ends[i].Close()
	}
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	require.NoError(t, ends[0].Send(Message{Kind: Swap, Body: []byte("too long"), Files: []*os.File{w, w}}))
	w.Close()
	_, err = ends[1].Recv(t.Context(), 1)
	require.ErrorIs(t, err, ErrMalformed)

	require.NoError(t, r.SetDeadline(time.Now().Add(time.Minute)))
	_, err = r.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF, "no copy of the writing end is left")
}

func FuzzAuthenticate(f *testing.F) {
	g := newGreeting()
	f.Add(append(g[:], make([]byte, 32)...))
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Fuzz(func(t *testing.T, b []byte) {
		_, err := testConfig.Server(t.Context(), saying(b))
		require.Error(t, err)
		_, err = testConfig.Client(t.Context(), saying(b))
		require.Error(t, err)
	})
}

func FuzzRecv(f *testing.F) {
	f.Add(Message{Kind: Swap, Body: []byte("abc")}.marshal())
	f.Add(Message{Kind: farewell, Body: []byte(`{"Text":"x","Abort":{"Rank":1}}`)}.marshal())
	f.Add([]byte{byte(Swap), 0, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, b []byte) {
		const limit = 16
		if m, err := (&Channel{conn: saying(b)}).Recv(t.Context(), limit); err == nil {
			require.LessOrEqual(t, len(m.Body), limit)
			require.True(t, bytes.HasPrefix(b, m.marshal()))
		}
	})
}

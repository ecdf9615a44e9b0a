package ibnet

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

const (
	patience = time.Minute
	// moment is long enough for a call to block.
	moment = 20 * time.Millisecond
	window = 1 << 20
)

func TestMain(m *testing.M) {
	if address := os.Getenv(childAddress); address != "" {
		runChild(address)
	}
	os.Exit(m.Run())
}

// eachLink runs f on every link, and checks that it leaves nothing behind.
func eachLink(t *testing.T, f func(*testing.T, Options)) {
	for _, name := range []string{"shm", "rc", "tcp"} {
		t.Run(name, func(t *testing.T) {
			if name != "rc" && rxetest.InVM() {
				t.Skip("the run on the host covers this link, many times faster")
			}
			o := on(t, name)
			forbidLeaks(t)
			f(t, o)
		})
	}
}

func on(tb testing.TB, link string) Options {
	o := Options{Link: link, Grace: patience}
	if link == "rc" {
		o.Device = rxetest.Device(tb)
	}
	return o
}

// scaled picks a size for the host, or for the slow VM.
func scaled(host, vm int) int {
	if rxetest.InVM() {
		return vm
	}
	return host
}

func descriptors() int {
	entries, _ := os.ReadDir("/proc/self/fd")
	return len(entries)
}

func forbidLeaks(t *testing.T) {
	time.Sleep(time.Nanosecond) // the first timer opens the descriptors of the netpoller
	files, goroutines := descriptors(), goleak.IgnoreCurrent()
	t.Cleanup(func() {
		assert.Eventually(t, func() bool { return descriptors() <= files }, patience, time.Millisecond, "descriptors leak")
		goleak.VerifyNone(t, goroutines)
	})
}

func listen(tb testing.TB, o Options) net.Listener {
	l, err := (&ListenConfig{Options: o}).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	tb.Cleanup(func() { l.Close() })
	return l
}

func accept(tb testing.TB, l net.Listener) *Conn {
	c, err := l.Accept()
	require.NoError(tb, err)
	tb.Cleanup(func() { c.Close() })
	return c.(*Conn)
}

func dial(tb testing.TB, l net.Listener, o Options) *Conn {
	c, err := (&Dialer{Options: o, Timeout: patience}).Dial("tcp", l.Addr().String())
	require.NoError(tb, err)
	tb.Cleanup(func() { c.Close() })
	return c.(*Conn)
}

func connect(tb testing.TB, l net.Listener, o Options) (client, server *Conn) {
	client = dial(tb, l, o)
	require.Equal(tb, o.Link, client.Route().Link)
	return client, accept(tb, l)
}

func pair(tb testing.TB, o Options) (client, server *Conn) { return connect(tb, listen(tb, o), o) }

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func write(w io.Writer, b []byte) error {
	_, err := w.Write(b)
	return err
}

// converse checks that bytes pass both ways.
func converse(tb testing.TB, a, b net.Conn) {
	for _, way := range [][2]net.Conn{{a, b}, {b, a}} {
		got := make([]byte, 5)
		require.NoError(tb, errors.Join(write(way[0], []byte("hello")), way[1].SetReadDeadline(time.Now().Add(patience))))
		_, err := io.ReadFull(way[1], got)
		require.NoError(tb, err)
		require.Equal(tb, "hello", string(got))
	}
}

func later(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func readOne(c net.Conn) error {
	_, err := c.Read(make([]byte, 1))
	return err
}

// assertOpError checks that err is a *net.OpError itself, as callers of net assume.
func assertOpError(t *testing.T, err error, op string, want error) {
	t.Helper()
	var opErr *net.OpError
	require.ErrorAs(t, err, &opErr)
	assert.Same(t, opErr, err)
	assert.Equal(t, op, opErr.Op)
	assert.ErrorIs(t, err, want)
	assert.NotErrorIs(t, err, io.EOF)
}

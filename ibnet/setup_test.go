package ibnet

import (
	"context"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSetupErrors(t *testing.T) {
	forbidLeaks(t)
	l := listen(t, Options{})
	address := l.Addr().String()

	_, err := Listen("tcp", address)
	assertOpError(t, err, "listen", syscall.EADDRINUSE)
	_, err = Listen("udp", address)
	assertOpError(t, err, "listen", net.UnknownNetworkError("udp"))
	_, err = Dial("unix", address)
	assertOpError(t, err, "dial", net.UnknownNetworkError("unix"))
	_, err = (&Dialer{Options: Options{Link: "smh"}}).Dial("tcp", address)
	assert.ErrorContains(t, err, "IBEX_LINK")
	_, err = (&ListenConfig{Options: Options{Device: "mlx5_o"}}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	assert.ErrorContains(t, err, "link rc")

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = new(Dialer).DialContext(ended, "tcp", address)
	assertOpError(t, err, "dial", context.Canceled)

	require.NoError(t, l.Close())
	assertOpError(t, l.Close(), "close", net.ErrClosed)
	_, err = Dial("tcp", address)
	assertOpError(t, err, "dial", syscall.ECONNREFUSED)
}

func TestDialToPlainListener(t *testing.T) {
	forbidLeaks(t)
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer plain.Close()
	hungUp := later(func() error {
		c, err := plain.Accept()
		if err != nil {
			return err
		}
		return c.Close()
	})
	_, err = Dial("tcp", plain.Addr().String())
	assert.ErrorContains(t, err, "not net.Listen")
	require.NoError(t, <-hungUp)

	for _, d := range []Dialer{{Timeout: moment}, {Deadline: time.Now().Add(2 * moment)}} {
		_, err = d.Dial("tcp", plain.Addr().String())
		assert.True(t, os.IsTimeout(err), err)
	}
}

func TestKey(t *testing.T) {
	forbidLeaks(t)
	l, err := (&ListenConfig{Key: "open sesame"}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	_, err = Dial("tcp", l.Addr().String())
	assert.ErrorContains(t, err, "different key")

	c, err := (&Dialer{Key: "open sesame"}).Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	defer c.Close()
	converse(t, c, accept(t, l))
}

func TestListenerCloseSparesAcceptedConnections(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		l := listen(t, o)
		a, b := connect(t, l, o)
		assert.Equal(t, a.LocalAddr().String(), b.RemoteAddr().String())
		assert.Equal(t, a.RemoteAddr().String(), b.LocalAddr().String())
		unaccepted := dial(t, l, o)
		require.NoError(t, write(unaccepted, []byte{1}))

		require.NoError(t, l.Close())
		_, err := l.Accept()
		assertOpError(t, err, "accept", net.ErrClosed)
		assertOpError(t, readOne(unaccepted), "read", syscall.ECONNRESET)
		converse(t, a, b)
	})
}

func TestImmediateCloseIsEOF(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		l := listen(t, o)
		for range scaled(50, 3) {
			require.NoError(t, dial(t, l, o).Close())
			assert.Equal(t, io.EOF, readOne(accept(t, l)))
		}
	})
}

func TestEqualSettingsShareAnEngine(t *testing.T) {
	forbidLeaks(t)
	l := listen(t, Options{})
	first := dial(t, l, Options{GIDIndex: new(1)})
	assert.Equal(t, "shm", first.Route().Link)
	assert.Same(t, first.engine, dial(t, l, Options{GIDIndex: new(1), Link: "shm, rc, tcp"}).engine)

	t.Setenv("IBEX_LINK", "tcp")
	steered := dial(t, l, Options{GIDIndex: new(1), Link: "shm"})
	assert.Equal(t, "tcp", steered.Route().Link)
	assert.NotSame(t, first.engine, steered.engine)
}

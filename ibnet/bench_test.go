package ibnet

import (
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// against runs f over plain TCP on loopback, and over each link. The ends have
// the given number of other connections, each with a blocked Read at the server.
func against(b *testing.B, idle int, f func(b *testing.B, client, server net.Conn)) {
	for _, name := range []string{"net", "shm", "rc", "tcp"} {
		b.Run(name, func(b *testing.B) {
			connect := connector(b, name)
			for range idle {
				_, server := connect()
				later(func() error { return readOne(server) })
			}
			client, server := connect()
			b.ReportAllocs()
			f(b, client, server)
		})
	}
}

func connector(b *testing.B, name string) func() (client, server net.Conn) {
	if name != "net" {
		o := on(b, name)
		l := listen(b, o)
		return func() (net.Conn, net.Conn) { return connect(b, l, o) }
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	b.Cleanup(func() { l.Close() })
	return func() (net.Conn, net.Conn) {
		client, err := net.Dial("tcp", l.Addr().String())
		require.NoError(b, err)
		server, err := l.Accept()
		require.NoError(b, err)
		b.Cleanup(func() { client.Close(); server.Close() })
		return client, server
	}
}

// pump reads until c fails, and passes what it gets to w.
func pump(w io.Writer, c net.Conn, size int) error {
	for buf := make([]byte, size); ; {
		n, err := c.Read(buf)
		if err == nil {
			err = write(w, buf[:n])
		}
		if err != nil {
			return err
		}
	}
}

func roundTrip(tb testing.TB, c net.Conn, buf []byte) {
	err := write(c, buf)
	if err == nil {
		_, err = io.ReadFull(c, buf)
	}
	if err != nil {
		tb.Fatal(err)
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, idle := range []int{0, scaled(2000, 200)} {
		b.Run(fmt.Sprint("idle=", idle), func(b *testing.B) {
			against(b, idle, func(b *testing.B, client, server net.Conn) {
				buf := make([]byte, 64)
				later(func() error { return pump(server, server, 64) })
				for b.Loop() {
					roundTrip(b, client, buf)
				}
			})
		})
	}
}

func BenchmarkThroughput(b *testing.B) {
	for _, size := range []int{1 << 10, 32 << 10, 1 << 20} {
		b.Run(fmt.Sprint("size=", size), func(b *testing.B) {
			against(b, 0, func(b *testing.B, client, server net.Conn) {
				buf := noise(size)
				reading := later(func() error { return pump(io.Discard, server, size) })
				b.SetBytes(int64(size))
				b.ResetTimer()
				for range b.N {
					if err := write(client, buf); err != nil {
						b.Fatal(err)
					}
				}
				require.NoError(b, client.Close())
				require.ErrorIs(b, <-reading, io.EOF)
			})
		})
	}
}

func BenchmarkConnect(b *testing.B) {
	for _, name := range []string{"net", "shm", "rc", "tcp"} {
		b.Run(name, func(b *testing.B) {
			connect := connector(b, name)
			connect() // keeps the engine
			for b.Loop() {
				client, server := connect()
				client.Close()
				server.Close()
			}
		})
	}
}

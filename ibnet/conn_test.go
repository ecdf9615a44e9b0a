package ibnet

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
)

func TestConformance(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		l := listen(t, o)
		connect(t, l, o) // keeps the dialers' engine from one case to the next
		nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
			a, b := connect(t, l, o)
			return a, b, func() { a.Close(); b.Close() }, nil
		})
	})
}

func TestBufferThatWouldFaultIsAnError(t *testing.T) {
	page, err := syscall.Mmap(-1, 0, os.Getpagesize(), syscall.PROT_NONE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	require.NoError(t, err)
	defer func() { require.NoError(t, syscall.Munmap(page)) }()
	eachLink(t, func(t *testing.T, o Options) {
		a, b := pair(t, o)
		require.ErrorAs(t, write(a, page), new(*net.OpError))
		require.NoError(t, errors.Join(write(a, []byte("kept")), a.CloseWrite()))
		_, err := b.Read(page)
		require.ErrorAs(t, err, new(*net.OpError))
		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.Equal(t, "kept", string(got))
	})
}

func TestHalfClose(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		a, b := pair(t, o)
		require.NoError(t, errors.Join(write(a, []byte("question")), a.CloseWrite(), a.CloseWrite()))
		assertOpError(t, write(a, []byte("more")), "write", syscall.EPIPE)
		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.Equal(t, "question", string(got))

		require.NoError(t, errors.Join(write(b, []byte("answer")), b.Close()))
		got, err = io.ReadAll(a)
		require.NoError(t, err)
		assert.Equal(t, "answer", string(got))
	})
}

func TestCloseEndsBlockedCalls(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		a, b := pair(t, o)
		data, written := make([]byte, 2*window), 0
		reading := later(func() error { return readOne(a) })
		writing := later(func() (err error) { written, err = a.Write(data); return err })
		time.Sleep(moment)
		require.NoError(t, a.Close())
		assertOpError(t, <-reading, "read", net.ErrClosed)
		assertOpError(t, <-writing, "write", net.ErrClosed)
		assertOpError(t, a.Close(), "close", net.ErrClosed)
		assertOpError(t, a.CloseWrite(), "close", net.ErrClosed)
		assertOpError(t, a.SetDeadline(time.Now()), "set", net.ErrClosed)

		read, err := io.Copy(io.Discard, b)
		require.NoError(t, err)
		assert.EqualValues(t, written, read)
		assertOpError(t, write(b, data), "write", syscall.EPIPE)
	})
}

func TestDeadlineChangesDuringACall(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		a, b := pair(t, o)
		reading := later(func() error { return readOne(a) })
		time.Sleep(moment)
		require.NoError(t, a.SetReadDeadline(time.Now().Add(moment)))
		err := <-reading
		assertOpError(t, err, "read", os.ErrDeadlineExceeded)
		assert.True(t, os.IsTimeout(err))

		require.NoError(t, errors.Join(a.SetReadDeadline(time.Now().Add(moment)), a.SetReadDeadline(time.Time{})))
		reading = later(func() error { return readOne(a) })
		time.Sleep(2 * moment)
		require.NoError(t, errors.Join(write(b, []byte{1}), <-reading))
	})
}

// Both ends write at once, and every call has a deadline that may cut it short.
func TestTimeoutsLoseNoByte(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		a, b := pair(t, o)
		data := noise(scaled(8*window, window+window/8))
		var calls sync.WaitGroup
		for i, c := range []*Conn{a, b} {
			calls.Go(func() { assert.NoError(t, hurry(uint64(i), data, c.Write, c.SetWriteDeadline)) })
			calls.Go(func() {
				got := make([]byte, len(data))
				assert.NoError(t, hurry(uint64(2+i), got, c.Read, c.SetReadDeadline))
				assert.True(t, bytes.Equal(data, got))
			})
		}
		calls.Wait()
	})
}

// hurry moves all of buf in pieces of any size, under deadlines that grow only while nothing moves.
func hurry(seed uint64, buf []byte, move func([]byte) (int, error), setDeadline func(time.Time) error) error {
	r := rand.New(rand.NewPCG(seed, 0))
	for limit := time.Microsecond; len(buf) > 0; limit *= 2 {
		if err := setDeadline(time.Now().Add(limit)); err != nil {
			return err
		}
		n, err := move(buf[:min(len(buf), 1+r.IntN(1<<r.IntN(20)))])
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if buf = buf[n:]; n > 0 {
			limit = limit/8 + time.Microsecond
		}
	}
	return nil
}

// fill writes data until a whole moment passes with no room, and returns how much went.
func fill(t *testing.T, c net.Conn, data []byte) (written int) {
	for {
		require.NoError(t, c.SetWriteDeadline(time.Now().Add(moment)))
		n, err := c.Write(data[written:])
		assertOpError(t, err, "write", os.ErrDeadlineExceeded)
		if written += n; n == 0 && written > window*9/10 {
			return written
		}
	}
}

func TestUnreadBytesHoldUpOnlyTheirOwnWriter(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		l := listen(t, o)
		a, b := connect(t, l, o)
		data := noise(window + 1)
		written := fill(t, a, data)
		assert.LessOrEqual(t, written, window)

		require.NoError(t, errors.Join(write(b, []byte{1}), readOne(a)))
		c, d := connect(t, l, o)
		converse(t, c, d)

		require.NoError(t, a.Close())
		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(data[:written], got))
	})
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	const writers, size = 4, 140 << 10 // more than a frame of any link
	eachLink(t, func(t *testing.T, o Options) {
		a, b := pair(t, o)
		var writing sync.WaitGroup
		defer writing.Wait()
		for i := range byte(writers) {
			writing.Go(func() { assert.NoError(t, write(a, bytes.Repeat([]byte{i}, size))) })
		}
		got := make([]byte, writers*size)
		_, err := io.ReadFull(b, got)
		require.NoError(t, err)
		for one := range slices.Chunk(got, size) {
			assert.Equal(t, size, bytes.Count(one, one[:1]))
		}
	})
}

func TestManyConnections(t *testing.T) {
	counts := map[string]int{"shm": 2000, "rc": 200, "tcp": 200}
	eachLink(t, func(t *testing.T, o Options) {
		l, clients := listen(t, o), make([]*Conn, counts[o.Link])
		var dialing, serving sync.WaitGroup
		for share := range slices.Chunk(clients, len(clients)/8) {
			dialing.Go(func() {
				for i := range share {
					share[i] = dial(t, l, o)
				}
			})
		}
		for range clients {
			server := accept(t, l)
			serving.Go(func() {
				_, err := io.CopyBuffer(server, server, make([]byte, 64))
				assert.NoError(t, errors.Join(err, server.Close()))
			})
		}
		dialing.Wait()
		for i, c := range clients {
			require.NoError(t, errors.Join(write(c, []byte(strconv.Itoa(i))), c.CloseWrite()))
		}
		for i, c := range clients {
			got, err := io.ReadAll(c)
			require.NoError(t, err)
			require.Equal(t, strconv.Itoa(i), string(got))
		}
		serving.Wait()
	})
}

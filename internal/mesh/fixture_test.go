package mesh

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/link"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

func receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing came")
		panic("unreachable")
	}
}

type logBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

// A cluster is a job whose ranks all live in the test's process.
type cluster struct {
	t       testing.TB
	options config.Options
	log     logBuffer
	apart   bool // each rank believes that it has a host to itself
}

func newCluster(t testing.TB, size int) *cluster {
	c := &cluster{t: t}
	c.options = config.Options{
		Size: size, Root: freeAddress(t), JobKey: rand.Text(), StartTimeout: patience,
		Logger: slog.New(slog.NewTextHandler(&c.log, nil)),
	}
	return c
}

// freeAddress returns a port that nobody listens on. A connection to it stays
// open, so the kernel gives it to nobody who asks for a free one.
func freeAddress(t testing.TB) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	client, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	server, err := l.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { client.Close(); server.Close() })
	return l.Addr().String()
}

func (c *cluster) join(rank int, change ...func(*config.Options)) *Job {
	o := c.options
	o.Rank = rank
	for _, f := range change {
		f(&o)
	}
	if c.apart {
		defer func(actual func() (hostID, error)) { thisHost = actual }(thisHost)
		thisHost = func() (hostID, error) { return hostID{byte(rank)}, nil }
	}
	j, err := Join(o)
	require.NoError(c.t, err)
	// Forget it, so that a test can join as the same rank again.
	jobsMu.Lock()
	delete(jobs, idOf(j.options))
	jobsMu.Unlock()
	c.t.Cleanup(func() { require.NoError(c.t, j.Leave()) })
	return j
}

func (c *cluster) form() []*Job {
	ranks := make([]*Job, c.options.Size)
	for rank := range ranks {
		ranks[rank] = c.join(rank)
	}
	for _, j := range ranks {
		require.NoError(c.t, j.Formed(c.t.Context()))
	}
	return ranks
}

// overBothSockets runs test on two ranks that share a host, and on two that do not.
func overBothSockets(t *testing.T, test func(t *testing.T, c *cluster, low, high *Job)) {
	for name, apart := range map[string]bool{"unix": false, "tcp": true} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 2)
			c.apart = apart
			ranks := c.form()
			test(t, c, ranks[0], ranks[1])
		})
	}
}

// A fakeLink swaps random names, unless connect does something else.
type fakeLink struct {
	link.Link
	name    string
	connect func(context.Context, link.Handshake) error
	host    *sync.Mutex
	live    atomic.Int32 // connections made and not cut
}

func (l *fakeLink) Name() string { return l.name }

func (l *fakeLink) Connect(ctx context.Context, h link.Handshake) (link.Conn, error) {
	c := &fakeConn{link: l, ours: rand.Text()}
	theirs, err := h.Swap(ctx, link.Endpoint{Data: []byte(c.ours)})
	if err == nil && l.connect != nil {
		err = l.connect(ctx, h)
	}
	if err != nil {
		return nil, err
	}
	c.theirs = string(theirs.Data)
	l.live.Add(1)
	return c, nil
}

func working(name string) *fakeLink { return &fakeLink{name: name} }

func failing(name, why string) *fakeLink {
	return &fakeLink{name: name, connect: func(context.Context, link.Handshake) error { return errors.New(why) }}
}

// stalling returns a link that reports on entered and then waits to be given up.
func stalling(entered chan<- struct{}) *fakeLink {
	return &fakeLink{name: "shm", connect: func(ctx context.Context, _ link.Handshake) error {
		entered <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	}}
}

type fakeConn struct {
	link.Conn
	link         *fakeLink
	ours, theirs string
}

func (c *fakeConn) Cut() {
	if c.link.host.TryLock() {
		panic("Cut without the engine's lock")
	}
	c.link.live.Add(-1)
}

type delivery struct {
	link.Connection
	rank int
	err  error
}

// An engine is the owner of a port.
type engine struct {
	*Port
	t          testing.TB
	lock       sync.Mutex
	deliveries chan delivery
}

func open(t testing.TB, j *Job, name string, fakes ...*fakeLink) *engine {
	e := &engine{t: t, deliveries: make(chan delivery, 2*j.Size())}
	if fakes == nil {
		fakes = []*fakeLink{working("shm")}
	}
	var links []link.Link
	for _, l := range fakes {
		l.host = &e.lock
		links = append(links, l)
	}
	e.Port = j.Open(name, &e.lock, links, func(rank int, c link.Connection, err error) {
		e.lock.Lock() // as a real engine does
		defer e.lock.Unlock()
		e.deliveries <- delivery{c, rank, err}
	})
	return e
}

func (e *engine) Connect(rank int) {
	e.lock.Lock()
	defer e.lock.Unlock()
	e.Port.Connect(rank)
}

func (e *engine) next() delivery {
	e.t.Helper()
	d := receive(e.t, e.deliveries)
	if d.err == nil {
		e.t.Cleanup(func() { d.Control.Close() })
	}
	return d
}

// finish closes the port and checks that it delivered nothing more.
func (e *engine) finish() {
	e.t.Helper()
	e.Close(link.ErrPeerClosed)
	require.Empty(e.t, e.deliveries)
}

// requirePaired checks that a and b are the two ends of one connection.
func requirePaired(t testing.TB, a, b delivery) {
	t.Helper()
	require.NoError(t, a.err)
	require.NoError(t, b.err)
	require.Equal(t, a.Link, b.Link)
	require.Equal(t, a.Conn.(*fakeConn).ours, b.Conn.(*fakeConn).theirs)
	require.NoError(t, a.Control.Send([]byte("hello")))
	msg, err := b.Control.Recv()
	require.NoError(t, err)
	require.Equal(t, "hello", string(msg))
}

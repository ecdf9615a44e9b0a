package linktest

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/memfd"
	"github.com/ibex-rdma/ibex/link"
)

// patience bounds every wait. It is reached only by a link that is broken.
const patience = time.Minute

// Host is a [link.Host] over a real sleeper.
type Host struct {
	sync.Mutex
	link.Sleeper
}

// NewHost returns a Host that lasts as long as the test.
func NewHost(tb testing.TB) *Host {
	sleeper, err := link.NewSleeper()
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, sleeper.Close()) })
	return &Host{Sleeper: sleeper}
}

// NewMemory returns size bytes, a multiple of the page size, for [link.Link.Adopt].
// They last as long as the test, so make them before the link that adopts them.
func NewMemory(tb testing.TB, size int) *link.Memory {
	file, err := memfd.Create("ibex-test", size)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = file.Close() })
	mem, err := memfd.Map(int(file.Fd()), unix.PROT_READ|unix.PROT_WRITE)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, unix.Munmap(mem)) })
	return &link.Memory{Bytes: mem, File: file}
}

// Node stands in for an engine: it holds one link and keeps the locking rules.
// One goroutine at a time uses a Node and its Ends.
type Node struct {
	Host *Host
	Link link.Link

	tb              testing.TB
	polling, closed bool
}

// NewNode opens a link, and closes it after the test unless Close came first.
func NewNode(tb testing.TB, open func(link.Host) link.Link) *Node {
	n := &Node{Host: NewHost(tb), tb: tb}
	n.Link = open(n.Host)
	tb.Cleanup(n.Close)
	return n
}

// Opener opens a link that needs no settings.
type Opener func(link.Host) (link.Link, error)

// MustOpen is NewNode for an Opener.
func MustOpen(tb testing.TB, open Opener) *Node {
	return NewNode(tb, func(host link.Host) link.Link {
		l, err := open(host)
		require.NoError(tb, err)
		return l
	})
}

// Close closes the link, once.
func (n *Node) Close() {
	if !n.closed {
		n.closed = true
		require.NoError(n.tb, n.Link.Close())
	}
}

// Do calls f with the engine's lock held.
func (n *Node) Do(f func()) {
	n.Host.Lock()
	defer n.Host.Unlock()
	f()
}

// Poll polls the link once.
func (n *Node) Poll() (busy bool) {
	n.Do(func() {
		n.polling = true
		busy = n.Link.Poll()
		n.polling = false
	})
	return busy
}

// Arm arms the link.
func (n *Node) Arm() (armed bool) {
	n.Do(func() { armed = n.Link.Arm() })
	return armed
}

// sleep reports whether a wake-up came.
func (n *Node) sleep() bool {
	start := time.Now()
	n.Host.Sleep(patience)
	return time.Since(start) < patience
}

// Await runs the node as an engine would until done, sleeping whenever the link
// allows it, so that a lost wake-up is an error.
func (n *Node) Await(done func() bool) error {
	for start := time.Now(); !done(); {
		if !n.Poll() && !done() && n.Arm() && !n.sleep() {
			return errors.New("the link was armed, but no wake-up came")
		}
		if time.Since(start) > 2*patience {
			return errors.New("the link stays awake, but what was awaited does not happen")
		}
	}
	return nil
}

// Spin polls the nodes until done, and fails the test if that never comes.
func Spin(tb testing.TB, done func() bool, nodes ...*Node) {
	tb.Helper()
	for start := time.Now(); !done(); runtime.Gosched() {
		for _, n := range nodes {
			n.Poll()
		}
		if time.Since(start) > patience {
			tb.Fatal("polling did not bring what was awaited")
		}
	}
}

// Dial connects two nodes without starting either end.
func Dial(a, b *Node) (ab, ba *End, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	leader, follower := Handshakes()
	defer leader.Close()
	defer follower.Close()
	ab, ba = &End{Node: a}, &End{Node: b}
	var errA, errB error
	var both sync.WaitGroup
	both.Go(func() { defer leader.Done(); ab.Conn, errA = a.Link.Connect(ctx, leader) })
	both.Go(func() { defer follower.Done(); ba.Conn, errB = b.Link.Connect(ctx, follower) })
	both.Wait()
	return ab, ba, errors.Join(errA, errB)
}

// Connect connects two nodes and starts both ends.
func Connect(tb testing.TB, a, b *Node) (ab, ba *End) {
	tb.Helper()
	ab, ba, err := Dial(a, b)
	require.NoError(tb, err)
	ab.Start()
	ba.Start()
	return ab, ba
}

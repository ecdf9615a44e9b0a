package session_test

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

const testKey = "a key for tests"

func listen(t *testing.T, s *session.Session) *session.Listener {
	l := must(s.Listen(testContext(t), "127.0.0.1:0", testKey))(t)
	t.Cleanup(l.Close)
	return l
}

// call connects client to the server behind l.
func call(t *testing.T, l *session.Listener, server, client *session.Session) (served, calling rank) {
	calling = rank{must(client.Dial(testContext(t), l.Addr().String(), testKey, nil))(t), client}
	return rank{must(l.Accept(testContext(t), nil))(t), server}, calling
}

func TestDialGivesAnOrdinaryCommunicator(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		ctx := testContext(t)
		server, client := alone(t, session.Options{Link: link}), alone(t, session.Options{Link: link})
		a, b := call(t, listen(t, server), server, client)
		assert.Equal(t, []int{0, 1, 2, 2}, []int{a.Rank(), b.Rank(), a.Size(), b.Size()})
		assert.Equal(t, link, must(b.Route(ctx, 0))(t).Link)
		require.ErrorIs(t, errorOf(server.NewComm(ctx, a.Group(), "", nil)), session.ErrInvalid)

		derived := make([]rank, 2)
		together(t, []rank{a, b}, func(t *testing.T, r rank) {
			derived[r.Rank()] = rank{must(r.SplitType(ctx, session.SplitShared, 0, nil))(t), r.session}
			require.NoError(t, r.Disconnect(ctx))
		})
		in := make([]byte, large)
		transfer(t, derived[1], derived[0], pattern(large, 1), in)
		requirePattern(t, in, 1)

		require.NoError(t, derived[0].Send(ctx, nil, 1, 0))
		derived[0].Free() // the last one hangs up
		must(derived[1].Recv(ctx, nil, 0, 0))(t)
		require.ErrorIs(t, errorOf(derived[1].Recv(ctx, nil, 0, 0)), session.ErrPeerClosed)
		require.NoError(t, errors.Join(server.Finalize(ctx), client.Finalize(ctx)))
	})
}

func TestCallersThatComeAndGoLeaveNothing(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		server, client := alone(t, session.Options{Link: link}), alone(t, session.Options{Link: link})
		// One context serves every call. The helpers make one each, which would be most of what is weighed.
		ctx, l, calls := testContext(t), listen(t, server), uint64(0)
		// rc gives up a connection's buffers only once it has drained, after the session forgot it.
		registered := func(require.TestingT) int { return 0 }
		if link == "rc" {
			device := rxetest.Device(t)
			registered = func(t require.TestingT) int {
				held, err := verbs.ReadResources(device)
				require.NoError(t, err)
				return held.MRs
			}
		}
		withNoCaller := registered(t)
		heapAfter := func(n int) int64 {
			for range n {
				b := must(client.Dial(ctx, l.Addr().String(), testKey, nil))(t)
				a := must(l.Accept(ctx, nil))(t)
				must(b.Dup(ctx))(t).Free()
				require.NoError(t, a.Send(ctx, nil, 1, 0))
				must(b.Recv(ctx, nil, 0, 0))(t)
				a.Free()
				b.Free()
				calls++
			}
			for _, s := range []*session.Session{server, client} {
				require.EventuallyWithT(t, func(t *assert.CollectT) {
					assert.LessOrEqual(t, registered(t), withNoCaller)
					stats := s.Stats()
					require.Len(t, stats, 1)
					assert.Empty(t, stats[0].Path, "a connection is still known")
					assert.Equal(t, calls, stats[0].MessagesSent+stats[0].MessagesReceived)
				}, time.Minute, time.Millisecond)
			}
			var m runtime.MemStats
			runtime.GC()
			runtime.GC() // a sync.Pool takes two to empty
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc)
		}
		const most = int64(200 << 10)
		before := heapAfter(5)
		after := heapAfter(scaled(300, 10))
		// The last caller's buffers can stay reachable for a moment after their release. A leak stays for good.
		for deadline := time.Now().Add(2 * time.Second); after-before >= most && time.Now().Before(deadline); {
			after = heapAfter(0)
		}
		assert.Less(t, after-before, most)
	})
}

func TestCallersAbortSparesTheServer(t *testing.T) {
	ctx := testContext(t)
	server, rude, polite := alone(t, session.Options{}), alone(t, session.Options{}), alone(t, session.Options{})
	l := listen(t, server)
	withRude, _ := call(t, l, server, rude)
	a, b := call(t, l, server, polite)
	rude.Abort(errors.New("out of cheese"))

	err := errorOf(withRude.Recv(ctx, nil, session.AnySource, 0))
	requirePeerError(t, err, 1)
	require.ErrorContains(t, err, "out of cheese")
	withRude.Free()
	connect(t, a, b)
	require.NoError(t, server.Finalize(ctx))
}

func TestListenerTurnsAwayTheRest(t *testing.T) {
	ctx := testContext(t)
	server, client := alone(t, session.Options{}), alone(t, session.Options{})
	l := listen(t, server)
	address := l.Addr().String()
	for _, greeting := range []string{"", "GET /healthz HTTP/1.1\r\n\r\n"} {
		conn := must(net.Dial("tcp", address))(t)
		defer conn.Close()
		must(io.WriteString(conn, greeting))(t)
	}
	require.ErrorContains(t, errorOf(client.Dial(ctx, address, "another key", nil)), "different key")
	require.ErrorContains(t, errorOf(server.Dial(ctx, address, testKey, nil)), "cannot dial itself")
	require.ErrorIs(t, errorOf(client.Dial(ctx, address, "", nil)), session.ErrInvalid)
	require.ErrorIs(t, errorOf(l.Accept(soon(t), nil)), context.DeadlineExceeded)

	a, b := call(t, l, server, client)
	unaccepted := must(client.Dial(ctx, address, testKey, nil))(t)
	l.Close()
	require.ErrorIs(t, errorOf(l.Accept(ctx, nil)), session.ErrClosed)
	require.ErrorIs(t, errorOf(unaccepted.Recv(ctx, nil, 0, 0)), session.ErrPeerClosed)
	connect(t, a, b)

	second := listen(t, server)
	require.NoError(t, server.Finalize(ctx))
	require.ErrorIs(t, errorOf(second.Accept(ctx, nil)), session.ErrClosed)
}

func TestJoinLeavesTheConnectionToTheProgram(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		ctx := testContext(t)
		l := must(net.Listen("tcp", "127.0.0.1:0"))(t)
		defer l.Close()
		conns := []net.Conn{must(net.Dial("tcp", l.Addr().String()))(t), must(l.Accept())(t)}
		defer conns[0].Close()
		defer conns[1].Close()

		ends := newJob(t, link, 2).open(t)
		together(t, ends, func(t *testing.T, r rank) {
			conn := conns[r.Rank()]
			require.ErrorContains(t, errorOf(r.session.Join(ctx, conn, []string{"one", "two"}[r.Rank()], nil)), "key")
			comm := must(r.session.Join(ctx, conn, testKey, nil))(t)
			in := make([]byte, 1)
			must(comm.SendRecv(ctx, []byte{byte(r.Rank())}, 1-comm.Rank(), 0, in, 1-comm.Rank(), 0))(t)
			assert.EqualValues(t, 1-r.Rank(), in[0])

			must(conn.Write([]byte{42}))(t)
			must(io.ReadFull(conn, in))(t)
			assert.EqualValues(t, 42, in[0])
		})
		require.ErrorIs(t, errorOf(ends[0].session.Join(soon(t), conns[0], testKey, nil)), context.DeadlineExceeded)
	})
}

func TestListenerAtTheCommunicatorLimitHangsUp(t *testing.T) {
	if rxetest.InVM() {
		t.Skip("no link is involved, and the run on the host is many times faster")
	}
	ctx := testContext(t)
	server, client := alone(t, session.Options{}), alone(t, session.Options{})
	l, self := listen(t, server), world(t, server)
	var last *session.Comm
	for comm, err := self.Dup(ctx); err == nil; comm, err = self.Dup(ctx) {
		last = comm
	}
	for range mesh.Backlog + 1 {
		comm := must(client.Dial(ctx, l.Addr().String(), testKey, nil))(t)
		require.ErrorIs(t, errorOf(comm.Recv(ctx, nil, 0, 0)), session.ErrPeerClosed)
		comm.Free()
	}
	last.Free()
	a, b := call(t, l, server, client)
	connect(t, a, b)
}

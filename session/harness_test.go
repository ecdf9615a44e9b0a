package session_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// large is past every link's eager limit.
const large = 140_000

// testLinks are the links that this run covers: rc under softroce, and the others on the host.
func testLinks() []string {
	if rxetest.InVM() {
		return []string{"rc"}
	}
	return []string{"shm", "tcp", "rc"}
}

func eachLink(t *testing.T, test func(t *testing.T, link string)) {
	for _, link := range testLinks() {
		t.Run(link, func(t *testing.T) {
			if link == "rc" {
				rxetest.Device(t)
			}
			test(t, link)
		})
	}
}

// eachPair runs test on two connected ranks. Background progress lets one
// goroutine play both.
func eachPair(t *testing.T, test func(t *testing.T, ctx context.Context, a, b rank)) {
	eachLink(t, func(t *testing.T, link string) {
		ranks := newJob(t, link, 2).open(t)
		connect(t, ranks[0], ranks[1])
		test(t, testContext(t), ranks[0], ranks[1])
	})
}

// scaled picks an amount of work for the host or for an emulated processor.
func scaled(host, vm int) int {
	if rxetest.InVM() {
		return vm
	}
	return host
}

// testContext turns a hang into a failure.
func testContext(t testing.TB) context.Context { return within(t, 3*time.Minute) }

// soon is a deadline for a call that cannot succeed.
func soon(t testing.TB) context.Context { return within(t, 30*time.Millisecond) }

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

// job is a job whose ranks are all in this process, or in children of it.
type job struct{ session.Options }

func newJob(t testing.TB, link string, size int) *job {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return &job{session.Options{Link: link, Size: size, Root: l.Addr().String(), JobKey: rand.Text()}}
}

type rank struct {
	*session.Comm
	session *session.Session
}

// init opens a session on one rank, and ends it with the test.
func (j *job) init(t testing.TB, r int) *session.Session {
	options := j.Options
	options.Rank = r
	s, err := session.Init(testContext(t), options)
	require.NoError(t, err)
	resolved, err := config.Resolve(config.Options(options))
	require.NoError(t, err)
	member, err := mesh.Join(resolved)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = s.Finalize(within(t, time.Second)) // tests that care have checked it
		_ = member.Leave()
	})
	return s
}

// open opens a session on every rank.
func (j *job) open(t testing.TB) []rank {
	ranks := make([]rank, j.Size)
	for r := range ranks {
		ranks[r].session = j.init(t, r)
	}
	for r := range ranks {
		ranks[r] = world(t, ranks[r].session)
	}
	return ranks
}

func world(t testing.TB, s *session.Session) rank {
	comm, err := s.World(testContext(t))
	require.NoError(t, err)
	return rank{comm, s}
}

// together runs f on all ranks at once, each as a subtest.
func together(t *testing.T, ranks []rank, f func(t *testing.T, r rank)) {
	var wg sync.WaitGroup
	for i, r := range ranks {
		wg.Go(func() { t.Run(fmt.Sprint("rank", i), func(t *testing.T) { f(t, r) }) })
	}
	wg.Wait()
	if t.Failed() {
		t.FailNow()
	}
}

// connect passes a message each way. Everything that either sent before has then arrived.
func connect(t testing.TB, a, b rank) {
	const tag = 1 << 40
	ctx := testContext(t)
	for _, pair := range [][2]rank{{a, b}, {b, a}} {
		in := must(pair[1].Irecv(nil, pair[0].Rank(), tag))(t)
		require.NoError(t, pair[0].Send(ctx, nil, pair[1].Rank(), tag))
		must(in.Wait(ctx))(t)
	}
}

// must unwraps a call that has to succeed: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

// pattern returns bytes that differ with their position and with seed.
func pattern(size, seed int) []byte { return fill(make([]byte, size), seed) }

func fill(buf []byte, seed int) []byte {
	word := uint64(seed)*0x9e3779b97f4a7c15 + 1
	var block [4096]byte
	for part := range slices.Chunk(buf, len(block)) {
		word = scramble(&block, len(part), word)
		copy(part, block[:])
	}
	return buf
}

// scramble writes at least size bytes of the sequence that follows word. The race
// detector, which is slow on single words, sees fill's copy of them instead.
//
//go:norace
func scramble(block *[4096]byte, size int, word uint64) uint64 {
	for i := 0; i < size; i += 8 {
		word = word*6364136223846793005 + 1442695040888963407
		binary.BigEndian.PutUint64(block[i:], word)
	}
	return word
}

func requirePattern(t testing.TB, got []byte, seed int) {
	t.Helper()
	require.True(t, bytes.Equal(got, pattern(len(got), seed)), "wrong bytes in message %d of %d bytes", seed, len(got))
}

// transfer sends out from a to b, into in.
func transfer(t testing.TB, a, b rank, out, in []byte) {
	t.Helper()
	ctx := testContext(t)
	recv := must(b.Irecv(in, a.Rank(), 0))(t)
	require.NoError(t, a.Send(ctx, out, b.Rank(), 0))
	require.Equal(t, session.Status{Source: a.Rank(), Bytes: len(out)}, must(recv.Wait(ctx))(t))
}

// await waits for r to end, and leaves it to be completed.
func await(t testing.TB, r session.Request) session.Request {
	t.Helper()
	select {
	case <-r.Done():
	case <-testContext(t).Done():
		t.Fatal("the request never ended")
	}
	return r
}

func requirePending(t testing.TB, r session.Request) {
	t.Helper()
	_, done, err := r.Peek()
	require.NoError(t, err)
	require.False(t, done)
}

func awaitDone(t testing.TB, s *session.Session) error {
	t.Helper()
	select {
	case <-s.Done():
	case <-testContext(t).Done():
		t.Fatal("teardown never ended")
	}
	return s.Err()
}

func requirePeerError(t testing.TB, err error, rank int) {
	t.Helper()
	var lost *session.PeerError
	require.ErrorAs(t, err, &lost)
	require.Equal(t, rank, lost.Rank, "%v", err)
}

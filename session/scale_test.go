package session_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

// BenchmarkScale does each kind of work at two sizes, ten times apart. The time
// for one item should differ only by what the caches explain.
func BenchmarkScale(b *testing.B) {
	for _, w := range []struct {
		name string
		size int
		work func(b *testing.B, from, to rank, n int)
	}{
		{"stored, taken in reverse", 10_000, takeInReverse},
		{"posted, sent in reverse", 10_000, sendInReverse},
		{"fresh tags after a backlog", 10_000, freshTagsAfterBacklog},
		{"cancelled", 10_000, cancelAll},
		{"goroutines", 1000, receiveInGoroutines},
		{"communicators", 1000, useCommunicators},
	} {
		for _, n := range []int{w.size, 10 * w.size} {
			b.Run(fmt.Sprint(w.name, "/", n), func(b *testing.B) {
				from, to := benchPair(b)
				for b.Loop() {
					w.work(b, from, to, n)
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/item")
			})
		}
	}
}

// startAll starts n operations.
func startAll(b *testing.B, n int, start func(i int) (session.Request, error)) []session.Request {
	reqs := make([]session.Request, n)
	for i := range reqs {
		var err error
		if reqs[i], err = start(i); err != nil {
			b.Fatal(err)
		}
	}
	return reqs
}

func finishAll(b *testing.B, lists ...[]session.Request) {
	for _, reqs := range lists {
		require.NoError(b, session.WaitAll(context.Background(), reqs, nil))
	}
}

func takeInReverse(b *testing.B, from, to rank, n int) {
	sends := startAll(b, n, func(i int) (session.Request, error) { return from.Isend(nil, 1, i) })
	must(to.Probe(context.Background(), 0, n-1))(b)
	finishAll(b, sends, startAll(b, n, func(i int) (session.Request, error) { return to.Irecv(nil, 0, n-1-i) }))
}

func sendInReverse(b *testing.B, from, to rank, n int) {
	recvs := startAll(b, n, func(i int) (session.Request, error) { return to.Irecv(nil, session.AnySource, i) })
	finishAll(b, recvs, startAll(b, n, func(i int) (session.Request, error) { return from.Isend(nil, 1, n-1-i) }))
}

func freshTagsAfterBacklog(b *testing.B, from, to rank, n int) {
	takeInReverse(b, from, to, n)
	ctx := context.Background()
	for tag := n; tag < 4*n; tag++ {
		sendErr := from.Send(ctx, nil, 1, tag)
		if _, err := to.Recv(ctx, nil, 0, tag); err != nil || sendErr != nil {
			b.Fatal(sendErr, err)
		}
	}
}

func cancelAll(b *testing.B, from, _ rank, n int) {
	sends := startAll(b, n, func(i int) (session.Request, error) { return from.IsendSync(nil, 1, i) })
	for _, r := range sends {
		_ = r.Cancel()
	}
	finishAll(b, sends)
}

func receiveInGoroutines(b *testing.B, from, to rank, n int) {
	var receivers sync.WaitGroup
	for tag := range n {
		receivers.Go(func() {
			if _, err := to.Recv(context.Background(), nil, 0, tag); err != nil {
				b.Error(err)
			}
		})
	}
	finishAll(b, startAll(b, n, func(i int) (session.Request, error) { return from.IsendSync(nil, 1, i) }))
	receivers.Wait()
}

func useCommunicators(b *testing.B, from, to rank, n int) {
	use := func(r rank, start func(c *session.Comm) (session.Request, error)) []session.Request {
		return startAll(b, n, func(int) (session.Request, error) {
			c := must(r.Dup(context.Background()))(b)
			defer c.Free()
			return start(c)
		})
	}
	sends := use(from, func(c *session.Comm) (session.Request, error) { return c.IsendSync(nil, 1, 0) })
	finishAll(b, sends, use(to, func(c *session.Comm) (session.Request, error) { return c.Irecv(nil, 0, 0) }))
}

package session_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

// These benchmarks play both ranks on one goroutine, so each figure is the
// processor time of a message at both ends, free of any wait for another core.

func benchPair(b *testing.B) (from, to rank) {
	ranks := newJob(b, "shm", 2).open(b)
	connect(b, ranks[0], ranks[1])
	b.ReportAllocs()
	return ranks[0], ranks[1]
}

func BenchmarkLoneMessage(b *testing.B) {
	from, to := benchPair(b)
	ctx, buf := context.Background(), make([]byte, 8)
	for b.Loop() {
		sendErr := from.Send(ctx, buf, 1, 0)
		if _, err := to.Recv(ctx, buf, 0, 0); err != nil || sendErr != nil {
			b.Fatal(sendErr, err)
		}
	}
}

func BenchmarkStreamedMessage(b *testing.B) {
	for _, c := range []struct {
		name       string
		source     int
		tags       int
		unexpected bool
	}{{"expected", 0, 1, false}, {"distinct tags", 0, 256, false}, {"wildcard", session.AnySource, 1, false}, {"unexpected", 0, 1, true}} {
		b.Run(c.name, func(b *testing.B) {
			const window = 256
			from, to := benchPair(b)
			ctx, buf := context.Background(), make([]byte, 8)
			reqs := make([]session.Request, window)
			recvs := make([]session.Request, window)
			b.ResetTimer()
			for range (b.N + window - 1) / window {
				for i := range reqs {
					reqs[i], _ = from.Isend(buf, 1, i&(c.tags-1))
				}
				require.NoError(b, session.WaitAll(ctx, reqs, nil))
				if c.unexpected {
					_, _, _ = to.TryProbe(0, 0)
				}
				for i := range recvs {
					recvs[i], _ = to.Irecv(buf, c.source, i&(c.tags-1))
				}
				require.NoError(b, session.WaitAll(ctx, recvs, nil))
			}
		})
	}
}

//go:build cgo

package null_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ibex-rdma/ibex/cgo/null"
	"github.com/ibex-rdma/ibex/session"
)

func TestMain(m *testing.M) {
	null.Install()
	m.Run()
}

// ends are two connected sessions. One goroutine plays both, so a benchmark's
// figure is the processor time of a message at both ends.
type ends struct {
	from, to *session.Comm
	dest     int
}

func connect(tb testing.TB) (e ends) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	near, far := net.Pipe()
	key := rand.Text()
	var joining errgroup.Group
	for comm, conn := range map[**session.Comm]net.Conn{&e.from: near, &e.to: far} {
		s, err := session.Init(ctx, session.Options{Link: "rc", Device: null.Device})
		require.NoError(tb, err)
		tb.Cleanup(func() { assert.NoError(tb, s.Finalize(context.Background())) })
		joining.Go(func() (err error) {
			*comm, err = s.Join(ctx, conn, key, nil)
			return err
		})
	}
	require.NoError(tb, joining.Wait())
	e.dest = e.to.Rank()
	return e
}

func TestMessagesCrossTheAdapter(t *testing.T) {
	e := connect(t)
	for _, size := range []int{0, 8, 5000, 300_000} {
		out, in, before := bytes.Repeat([]byte("1234567"), size)[:size], make([]byte, size), null.Count()
		recv, err := e.to.Irecv(in, e.from.Rank(), 0)
		require.NoError(t, err)
		require.NoError(t, e.from.Send(t.Context(), out, e.dest, 0))
		_, err = recv.Wait(t.Context())
		require.NoError(t, err)
		assert.True(t, bytes.Equal(out, in), "%d bytes", size)
		assert.Greater(t, null.Count().Sends, before.Sends)
	}
}

func TestExerciseIsThreeCallsForEachMessage(t *testing.T) {
	want := null.Count()
	null.Exercise(5)
	want.Crossings, want.Sends, want.Receives = want.Crossings+15, want.Sends+5, want.Receives+5
	assert.Equal(t, want, null.Count())
}

// measure times batches of messages. What ibex adds is all but the bare adapter's
// time for as many send requests.
func measure(b *testing.B, messages int, batch func() error) {
	const sample = 200_000
	start := time.Now()
	null.Exercise(sample)
	bare := float64(time.Since(start)) / sample

	b.ReportAllocs()
	before := null.Count()
	for b.Loop() {
		if err := batch(); err != nil {
			b.Fatal(err)
		}
	}
	after, took := null.Count(), float64(b.Elapsed())
	for unit, total := range map[string]float64{
		"ns/msg":        took,
		"added-ns/msg":  took - bare*float64(after.Sends-before.Sends),
		"crossings/msg": float64(after.Crossings - before.Crossings),
		"send-WRs/msg":  float64(after.Sends - before.Sends),
		"recv-WRs/msg":  float64(after.Receives - before.Receives),
		"events/msg":    float64(after.Events - before.Events),
	} {
		b.ReportMetric(total/float64(b.N*messages), unit)
	}
	b.ReportMetric(0, "ns/op")
}

func BenchmarkBareAdapter(b *testing.B) {
	null.Exercise(b.N)
}

func BenchmarkLoneMessage(b *testing.B) {
	e := connect(b)
	ctx, source, out, in := context.Background(), e.from.Rank(), make([]byte, 8), make([]byte, 8)
	measure(b, 1, func() error {
		if err := e.from.Send(ctx, out, e.dest, 0); err != nil {
			return err
		}
		_, err := e.to.Recv(ctx, in, source, 0)
		return err
	})
}

func BenchmarkStreamedMessage(b *testing.B) {
	const window, size = 256, 8
	e := connect(b)
	ctx, source, out, in := context.Background(), e.from.Rank(), make([]byte, window*size), make([]byte, window*size)
	sends, recvs := make([]session.Request, window), make([]session.Request, window)
	measure(b, window, func() (err error) {
		for i := range recvs {
			if recvs[i], err = e.to.Irecv(in[i*size:][:size], source, 0); err != nil {
				return err
			}
		}
		for i := range sends {
			if sends[i], err = e.from.Isend(out[i*size:][:size], e.dest, 0); err != nil {
				return err
			}
		}
		if err := session.WaitAll(ctx, sends, nil); err != nil {
			return err
		}
		return session.WaitAll(ctx, recvs, nil)
	})
}

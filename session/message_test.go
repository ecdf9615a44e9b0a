package session_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ibex-rdma/ibex/session"
)

// boundarySizes lie around every size at which some link or the protocol changes
// its ways: a cache line, inline data, an MTU, a frame, and a piece of a transfer.
func boundarySizes(link string) []int {
	const header = 16
	frame := map[string]int{"rc": 8<<10 + 64, "shm": 32<<10 + 64, "self": 32<<10 + 64, "tcp": 128<<10 + 64}[link]
	sizes := []int{0, 1}
	for _, edge := range []int{56 - header, 64 - header, 256 - header, 512 - header, 1024 - header, 2048, 4096 - header, frame/2 - 32, frame - header, 2 * (frame - 64)} {
		sizes = append(sizes, edge-1, edge, edge+1)
	}
	return sizes
}

func TestEveryByteArrivesFromManyGoroutines(t *testing.T) {
	const goroutines = 16
	eachLink(t, func(t *testing.T, link string) {
		ranks := newJob(t, link, 4).open(t)
		sizes := boundarySizes(link)
		together(t, ranks, func(t *testing.T, r rank) {
			group, ctx := errgroup.WithContext(testContext(t))
			for tag := range goroutines {
				group.Go(func() error {
					for i, size := range sizes {
						// Over the goroutines, each size goes to every rank, this one included.
						shift := (i + tag) % r.Size()
						dest, source := (r.Rank()+shift)%r.Size(), (r.Rank()-shift+r.Size())%r.Size()
						seed := func(sender int) int { return (sender*goroutines+tag)*len(sizes) + i }
						in := make([]byte, size+1)
						status, err := r.SendRecv(ctx, pattern(size, seed(r.Rank())), dest, tag, in, source, tag)
						if err != nil {
							return err
						}
						if status != (session.Status{Source: source, Tag: tag, Bytes: size}) || !bytes.Equal(in, append(pattern(size, seed(source)), 0)) {
							return fmt.Errorf("wrong message of %d bytes from rank %d: %+v", size, source, status)
						}
					}
					return nil
				})
			}
			require.NoError(t, group.Wait())
			assert.Equal(t, link, must(r.Route(testContext(t), (r.Rank()+1)%r.Size()))(t).Link)
			require.NoError(t, r.session.Finalize(testContext(t)))
		})
	})
}

// The sizes above are only boundaries if they match the links.
func TestEagerLimitIsAmongTheBoundarySizes(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		ranks := newJob(t, link, 2).open(t)
		a, b := ranks[0], ranks[1]
		sizes := boundarySizes(link)
		limit := sizes[len(sizes)-5]
		fits := must(a.Isend(make([]byte, limit), 1, 0))(t)
		exceeds := must(a.Isend(make([]byte, limit+1), 1, 0))(t)
		connect(t, a, b)
		must(fits.Wait(testContext(t)))(t)
		requirePending(t, exceeds)
	})
}

func TestLargeMessagesInEveryKindOfMemory(t *testing.T) {
	eachPair(t, func(t *testing.T, _ context.Context, a, b rank) {
		const most = 2<<20 + 129
		memories := func(r rank) [][]byte { return [][]byte{make([]byte, most+3), must(r.session.Alloc(most + 3))(t)} }
		ins, seed := memories(b), 0
		for _, out := range memories(a) {
			for _, in := range ins {
				for _, size := range []int{large, most} {
					seed++
					transfer(t, a, b, fill(out[3:][:size], seed), in[1:][:size])
					requirePattern(t, in[1:][:size], seed)
				}
			}
		}
	})
}

func TestMessageOfSeveralMoves(t *testing.T) {
	eachPair(t, func(t *testing.T, _ context.Context, a, b rank) {
		const size = 33<<20 + 7
		in := make([]byte, size)
		transfer(t, a, b, fill(must(a.session.Alloc(size))(t), 1), in)
		requirePattern(t, in, 1)
	})
}

func TestMessagesMatchInSendOrder(t *testing.T) {
	sizes := []int{8, large, 0, 5000, large, 8, 8, 70_000, 1}
	for _, receivesFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("receivesFirst=", receivesFirst), func(t *testing.T) {
			eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
				var sends, recvs []session.Request
				var bufs [][]byte
				steps := []func(){func() {
					for i, size := range sizes {
						sends = append(sends, must(a.Isend(pattern(size, i), 1, 7))(t))
					}
					require.NoError(t, a.Send(ctx, nil, 1, 8))
					must(b.Probe(ctx, 0, 8))(t) // the others have arrived
				}, func() {
					for i := range sizes {
						bufs = append(bufs, make([]byte, large))
						source, tag := []int{0, session.AnySource}[i%2], []int{7, session.AnyTag}[i/2%2]
						recvs = append(recvs, must(b.Irecv(bufs[i], source, tag))(t))
					}
				}}
				if receivesFirst {
					slices.Reverse(steps)
				}
				steps[0]()
				steps[1]()
				require.NoError(t, session.WaitAll(ctx, sends, nil))
				for i, size := range sizes {
					require.Equal(t, session.Status{Tag: 7, Bytes: size}, must(recvs[i].Wait(ctx))(t))
					requirePattern(t, bufs[i][:size], i)
				}
			})
		})
	}
}

func TestTagsAndSourcesSelect(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		ranks, ctx := newJob(t, link, 3).open(t), testContext(t)
		tags := []int{0, 1, math.MaxInt32 + 1, math.MaxInt}
		for source, r := range ranks {
			for i, tag := range tags {
				require.NoError(t, r.Send(ctx, []byte{byte(source), byte(i)}, 0, tag))
			}
		}
		got := make([]byte, 2)
		for i, tag := range slices.Backward(tags) {
			for source := range slices.Backward(ranks) {
				assert.Equal(t, session.Status{Source: source, Tag: tag, Bytes: 2}, must(ranks[0].Recv(ctx, got, source, tag))(t))
				assert.Equal(t, []byte{byte(source), byte(i)}, got)
			}
		}
	})
}

func TestTruncationSparesTheConnection(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		for _, c := range []struct{ sent, room int }{{9, 8}, {9, 0}, {large, 0}, {large, 8}, {large, large - 1}} {
			send := must(a.Isend(pattern(c.sent, 1), 1, 3))(t)
			buf := make([]byte, c.room+1)
			status, err := b.Recv(ctx, buf[:c.room], 0, 3)
			require.ErrorIs(t, err, session.ErrTruncated)
			assert.ErrorContains(t, err, fmt.Sprint(c.sent))
			assert.Equal(t, session.Status{Tag: 3, Bytes: c.room, Err: err}, status)
			requirePattern(t, buf[:c.room], 1)
			assert.Zero(t, buf[c.room])
			must(send.Wait(ctx))(t)
		}
		connect(t, a, b)
	})
}

// Past the eager credit, small messages become offers, and past the offer limit
// they wait at the sender. Order holds across both changes.
func TestFloodOfUnmatchedMessages(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		n, size := scaled(160_000, 1200), scaled(8, 4000)
		out := pattern(n*size, 1)
		sends := make([]session.Request, n)
		for i := range sends {
			sends[i] = must(a.Isend(out[i*size:][:size], 1, i))(t)
		}
		must(b.Probe(ctx, 0, min(n-1, 140_000)))(t)
		requirePending(t, sends[n-1])
		assert.Less(t, b.session.Stats()[0].BytesReceived, uint64(4<<20))

		in := make([]byte, n*size)
		recvs, statuses := make([]session.Request, n), make([]session.Status, n)
		for i := range recvs {
			recvs[i] = must(b.Irecv(in[i*size:][:size], session.AnySource, session.AnyTag))(t)
		}
		require.NoError(t, session.WaitAll(ctx, recvs, statuses))
		require.NoError(t, session.WaitAll(ctx, sends, nil))
		assert.True(t, bytes.Equal(out, in))
		assert.Equal(t, n-1, statuses[n-1].Tag)
	})
}

// A rank that only sends never waits, and must still find the credit that came back.
func TestSendsStayEagerWhileThePeerKeepsUp(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		buf := make([]byte, 4000)
		for range scaled(20_000, 1200) {
			require.NoError(t, a.Send(ctx, buf, 1, 0))
			require.NoError(t, errorOf(b.Recv(ctx, buf, 0, 0)))
		}
	})
}

func TestBurstSharesFrames(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		const n = 1000
		for range n {
			require.NoError(t, must(a.Isend(make([]byte, 8), 1, 0))(t).Free())
		}
		// The sender makes no further call, and yet the last frame leaves.
		for range n {
			must(b.Recv(ctx, make([]byte, 8), 0, 0))(t)
		}
		assert.Less(t, b.session.Stats()[0].FramesReceived, uint64(n))
	})
}

func TestTransferNeedsNoCallFromEitherProgram(t *testing.T) {
	eachPair(t, func(t *testing.T, _ context.Context, a, b rank) {
		in := make([]byte, 1<<20)
		recv := must(b.Irecv(in, 0, 0))(t)
		require.NoError(t, must(a.Isend(pattern(len(in), 1), 1, 0))(t).Free())
		await(t, recv)
		requirePattern(t, in, 1)
	})
}

func TestExpiredCallsLeaveNoTrace(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		abandoned := make([]byte, 8)
		_, err := b.Recv(soon(t), abandoned, 0, 0)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, a.Send(soon(t), pattern(large, 1), 1, 0), context.DeadlineExceeded)
		require.ErrorIs(t, a.SendSync(soon(t), pattern(8, 1), 1, 0), context.DeadlineExceeded)
		connect(t, a, b)

		_, found, err := b.TryProbe(0, session.AnyTag)
		require.NoError(t, err)
		assert.False(t, found)
		in := make([]byte, large)
		transfer(t, a, b, pattern(large, 2), in)
		requirePattern(t, in, 2)
		assert.Equal(t, make([]byte, 8), abandoned)
		require.NoError(t, a.session.Finalize(ctx))
	})
}

func TestSendSyncWaitsForItsReceive(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		for _, size := range []int{0, 8, large} {
			send := must(a.IsendSync(pattern(size, 1), 1, 0))(t)
			connect(t, a, b)
			requirePending(t, send)
			in := make([]byte, size)
			must(b.Recv(ctx, in, 0, 0))(t)
			requirePattern(t, in, 1)
			assert.Equal(t, session.Status{Bytes: size}, must(send.Wait(ctx))(t))
		}
	})
}

func TestProbes(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		for _, size := range []int{5, large} {
			_, status, found, err := b.TryMatchProbe(session.AnySource, session.AnyTag)
			require.NoError(t, err)
			require.False(t, found)
			assert.Equal(t, session.EmptyStatus(), status)

			sends := []session.Request{must(a.Isend(pattern(size, 1), 1, 4))(t), must(a.Isend(pattern(size, 2), 1, 4))(t)}
			want := session.Status{Tag: 4, Bytes: size}
			for range 2 {
				assert.Equal(t, want, must(b.Probe(ctx, session.AnySource, session.AnyTag))(t))
			}
			message, status, err := b.MatchProbe(ctx, 0, 4)
			require.NoError(t, err)
			assert.Equal(t, want, status)

			in := make([]byte, size)
			must(b.Recv(ctx, in, 0, 4))(t)
			requirePattern(t, in, 2)
			assert.Equal(t, want, must(message.Recv(ctx, in))(t))
			requirePattern(t, in, 1)
			_, err = message.Irecv(in)
			require.ErrorIs(t, err, session.ErrStale)
			require.NoError(t, session.WaitAll(ctx, sends, nil))
		}
	})
}

func TestProbedMessageThatItsSenderCancels(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		send := must(a.Isend(make([]byte, large), 1, 0))(t)
		message, _, err := b.MatchProbe(ctx, 0, 0)
		require.NoError(t, err)
		require.NoError(t, send.Cancel())
		assert.True(t, must(send.Wait(ctx))(t).Canceled)
		_, err = message.Recv(ctx, make([]byte, large))
		require.ErrorIs(t, err, session.ErrRetracted)
		connect(t, a, b)
	})
}

func TestBadArguments(t *testing.T) {
	r, ctx := world(t, alone(t, session.Options{})), testContext(t)
	for name, err := range map[string]error{
		"rank past the end":  r.Send(ctx, nil, 1, 0),
		"send to AnySource":  r.Send(ctx, nil, session.AnySource, 0),
		"send with AnyTag":   r.Send(ctx, nil, 0, session.AnyTag),
		"negative tag":       errorOf(r.Irecv(nil, 0, -2)),
		"negative source":    errorOf(r.Probe(ctx, -2, 0)),
		"persistent":         errorOf(r.SendInit(nil, 5, 0)),
		"half of a SendRecv": errorOf(r.SendRecv(ctx, nil, 0, 0, nil, 3, 0)),
		"route":              errorOf(r.Route(ctx, 1)),
		"zero message":       errorOf(session.Message{}.Recv(ctx, nil)),
		"negative Alloc":     errorOf(r.session.Alloc(-1)),
		"foreign Release":    r.session.Release(make([]byte, 1)),
		"short statuses":     session.WaitAll(ctx, make([]session.Request, 2), make([]session.Status, 1)),
		"short indices":      errorOf(session.TestSome(make([]session.Request, 2), nil, nil)),
	} {
		assert.ErrorIs(t, err, session.ErrInvalid, name)
	}
	_, found, _ := r.TryProbe(0, session.AnyTag)
	assert.False(t, found, "a refused call sent something")
}

func errorOf[T any](_ T, err error) error { return err }

// alone opens a session in a job of one.
func alone(t testing.TB, options session.Options) *session.Session {
	s := must(session.Init(testContext(t), options))(t)
	t.Cleanup(func() { _ = s.Finalize(testContext(t)) })
	return s
}

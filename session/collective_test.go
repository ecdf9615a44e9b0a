package session_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ibex-rdma/ibex/internal/collective"
	"github.com/ibex-rdma/ibex/session"
)

// tinyLimits put every change of algorithm within a few dozen elements.
var tinyLimits = collective.Limits{Vector: 8 * affineSize, Parcel: 2 * affineSize, Chunk: 4*affineSize + 5, Stripe: 40*affineSize + 5}

// checkSeeded checks a property on the same cases in every run, unless -rapid.seed asks for others.
func checkSeeded(t *testing.T, checks int, property func(*rapid.T)) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
		require.NoError(t, flag.Set("rapid.nofailfile", "true"))
	}
	require.NoError(t, flag.Set("rapid.checks", strconv.Itoa(checks)))
	rapid.Check(t, property)
}

// drawScenario draws counts from zero to well past tinyLimits, many of them right at a limit.
func drawScenario(t *rapid.T, name collective.Name, ranks int) scenario {
	s := scenario{name: name, ranks: ranks, root: rapid.IntRange(0, ranks-1).Draw(t, "root"), ordered: rapid.Bool().Draw(t, "ordered")}
	edge := rapid.SampledFrom([]int{0, 1, 2, 3, 8 / ranks, 8/ranks + 1, 8, 9, 4 * ranks, 5 * ranks, 40, 41, 95})
	counts := rapid.SliceOfN(rapid.OneOf(edge, rapid.IntRange(0, 20)), ranks*ranks, ranks*ranks).Draw(t, "counts")
	if rapid.IntRange(0, 3).Draw(t, "sparse") == 0 {
		for i := range counts {
			counts[i] %= 3
		}
	}
	switch name {
	case collective.Gatherv, collective.Allgatherv:
		s.count = func(from, _ int) int { return counts[from] }
	case collective.Scatterv, collective.ReduceScatter:
		s.count = func(_, to int) int { return counts[to] }
	case collective.Alltoallv:
		s.count = func(from, to int) int { return counts[from*ranks+to] }
		if rapid.Bool().Draw(t, "symmetric") {
			s.count = func(from, to int) int { return counts[min(from, to)*ranks+max(from, to)] }
		}
	default:
		s.count = uniform(counts[0])
	}
	return s
}

func TestCollectivesMatchASerialReference(t *testing.T) {
	const most = 9
	session.SetCollectiveLimits(t, tinyLimits)
	eachLink(t, func(t *testing.T, link string) {
		ranks, ctx := newJob(t, link, most).open(t), testContext(t)
		for size := 1; size <= most; size++ {
			t.Run(fmt.Sprint(size, "ranks"), func(t *testing.T) {
				checkSeeded(t, scaled(6, 1), func(rt *rapid.T) {
					comms := firstRanks(t, ranks, size)
					for _, name := range everyCollective() {
						s := drawScenario(rt, name, size)
						styles := rapid.SliceOfN(rapid.Make[style](), size, size).Draw(rt, "styles")
						errs := atOnce(comms, func(c *session.Comm) error { return s.play(ctx, c, styles[c.Rank()]) })
						require.NoError(rt, errors.Join(errs...))
					}
				})
			})
		}
	})
}

// With the real limits, the messages go by rendezvous and the buffers are full.
func TestCollectivesAtTheDefaultLimits(t *testing.T) {
	const size = 3
	limits := collective.DefaultLimits
	eachLink(t, func(t *testing.T, link string) {
		comms, ctx := firstRanks(t, newJob(t, link, size).open(t), size), testContext(t)
		check := func(name collective.Name, bytes int) {
			s := scenario{name: name, ranks: size, root: 1, count: uniform(bytes / affineSize)}
			errs := atOnce(comms, func(c *session.Comm) error { return s.play(ctx, c, style{InPlace: c.Rank() == 1}) })
			require.NoError(t, errors.Join(errs...), "%d bytes", bytes)
		}
		for _, name := range everyCollective() {
			for _, limit := range []int{limits.Parcel, limits.Vector / size, limits.Vector} {
				check(name, limit)
				check(name, limit+affineSize)
			}
		}
		check(collective.Allreduce, scaled(limits.Stripe+limits.Chunk, limits.Chunk/4))
		for _, name := range []collective.Name{collective.Bcast, collective.Reduce, collective.Alltoall} {
			check(name, scaled(limits.Chunk+large, limits.Chunk/8))
		}
	})
}

// reduced returns what Allreduce makes of one element from each rank.
func reduced[T any](t *testing.T, comms []*session.Comm, op session.Op[T], values ...T) T {
	errs := atOnce(comms, func(c *session.Comm) error {
		mine := values[c.Rank():][:1]
		return c.Allreduce(t.Context(), mine, mine, op)
	})
	require.NoError(t, errors.Join(errs...))
	return values[0]
}

func TestBuiltInOperations(t *testing.T) {
	type celsius float32
	comms := firstRanks(t, newJob(t, testLinks()[0], 3).open(t), 3)
	assert.Equal(t, int8(-126), reduced[int8](t, comms, session.Sum, 100, 20, 10))
	assert.Equal(t, -6i, reduced(t, comms, session.Product, 1i, 2i, 3i))
	assert.Equal(t, celsius(-4), reduced[celsius](t, comms, session.Min, 3, -4, 5))
	assert.Equal(t, uint64(1<<63), reduced[uint64](t, comms, session.Max, 3, 1<<63, 5))
	assert.True(t, math.IsNaN(reduced(t, comms, session.Max, 1, math.NaN(), 2)))
	assert.Equal(t, 0b0001, reduced(t, comms, session.BitAnd, 0b0111, 0b0011, 0b1001))
	assert.Equal(t, 0b1111, reduced(t, comms, session.BitOr, 0b0111, 0b0011, 0b1001))
	assert.Equal(t, 0b1101, reduced(t, comms, session.BitXor, 0b0111, 0b0011, 0b1001))
}

func TestFloatSumsHaveTheSameBitsEverywhere(t *testing.T) {
	const size = 6
	session.SetCollectiveLimits(t, tinyLimits)
	comms, ctx := firstRanks(t, newJob(t, testLinks()[0], size).open(t), size), testContext(t)
	for _, n := range []int{12, 130} {
		var results [2 * size]string
		for run := range 2 {
			require.NoError(t, errors.Join(atOnce(comms, func(c *session.Comm) error {
				terms := make([]float64, n) // of many magnitudes, so that any other order rounds otherwise
				for i, a := range affines(n, c.Rank()) {
					terms[i] = math.Ldexp(float64(int32(a.Scale))/3, int(a.Shift%40))
				}
				err := c.Allreduce(ctx, terms, terms, session.Sum)
				results[run*size+c.Rank()] = string(session.Bytes(terms))
				return err
			})...))
		}
		assert.Len(t, slices.Compact(results[:]), 1, "%d elements", n)
	}
}

func TestCollectivesOverlapAndMatchNoMessage(t *testing.T) {
	const size = 3
	session.SetCollectiveLimits(t, tinyLimits)
	eachLink(t, func(t *testing.T, link string) {
		ctx := testContext(t)
		together(t, newJob(t, link, size).open(t), func(t *testing.T, r rank) {
			wildcard := must(r.Irecv(nil, session.AnySource, session.AnyTag))(t)
			comms := []*session.Comm{r.Comm, must(r.Dup(ctx))(t)}
			if r.Rank() == 1 { // only the order within a communicator matters
				slices.Reverse(comms)
			}
			var reqs []session.Request
			var calls []arguments
			for _, c := range comms {
				for _, name := range everyCollective() {
					a := scenario{name: name, ranks: size, count: uniform(10), ordered: c == r.Comm}.arguments(r.Rank(), false)
					reqs, calls = append(reqs, must(a.start(ctx, c, name))(t)), append(calls, a)
				}
			}
			require.NoError(t, session.WaitAll(ctx, reqs, nil))
			for _, a := range calls {
				assert.True(t, slices.Equal(a.want, a.result))
			}
			requirePending(t, wildcard)
			require.NoError(t, r.Barrier(ctx))
		})
	})
}

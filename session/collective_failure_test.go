package session_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ibex-rdma/ibex/internal/collective"
	"github.com/ibex-rdma/ibex/session"
)

// deviate returns a scenario that is valid in itself, and in which every rank's call is at odds with s.
func deviate(t *rapid.T, s scenario) scenario {
	ways := []string{"name", "count"}
	if s.reduces() {
		ways = append(ways, "op")
	}
	if s.name <= collective.Reduce || s.name >= collective.Gather && s.name <= collective.Scatterv {
		ways = append(ways, "root")
	}
	switch rapid.SampledFrom(ways).Draw(t, "deviation") {
	case "name":
		others := slices.DeleteFunc(append(everyCollective(), collective.Barrier), func(n collective.Name) bool { return n == s.name })
		return drawScenario(t, rapid.SampledFrom(others).Draw(t, "other"), s.ranks)
	case "op":
		s.ordered = !s.ordered
	case "root":
		s.root = (s.root + rapid.IntRange(1, s.ranks-1).Draw(t, "shift")) % s.ranks
	default:
		agreed, instead := s.count, rapid.SampledFrom([]int{0, 1, 3, 50}).Draw(t, "instead")
		s.count = func(from, to int) int {
			if agreed(from, to) == instead {
				return instead + 1
			}
			return instead
		}
	}
	return s
}

func TestDisagreementFailsEveryRank(t *testing.T) {
	const most = 6
	session.SetCollectiveLimits(t, tinyLimits)
	eachLink(t, func(t *testing.T, link string) {
		ranks, ctx := newJob(t, link, most).open(t), testContext(t)
		checkSeeded(t, scaled(25, 2), func(rt *rapid.T) {
			for _, name := range everyCollective() {
				size := rapid.IntRange(2, most).Draw(rt, "ranks")
				usual, odd := drawScenario(rt, name, size), rapid.IntRange(0, size-1).Draw(rt, "odd")
				deviant := deviate(rt, usual)
				for rank, err := range atOnce(firstRanks(t, ranks, size), func(c *session.Comm) error {
					if c.Rank() == odd {
						return deviant.play(ctx, c, style{})
					}
					return usual.play(ctx, c, style{})
				}) {
					require.ErrorIs(rt, err, session.ErrCommFailed, "%v on rank %d", name, rank)
				}
			}
		})
	})
}

func TestDisagreementIsExplained(t *testing.T) {
	ranks, ctx := newJob(t, testLinks()[0], 2).open(t), testContext(t)
	for want, call := range map[string]func(c *session.Comm, me int) error{
		"Bcast of 1 x int with root 1": func(c *session.Comm, me int) error { return c.Bcast(ctx, []int{7}, me) },
		"Allreduce of 0 x int64 by Sum": func(c *session.Comm, me int) error {
			if me == 0 {
				return c.Allreduce[float64](ctx, nil, nil, session.Sum)
			}
			return c.Allreduce[int64](ctx, nil, nil, session.Sum)
		},
		"Allreduce of 9000 x uint8": func(c *session.Comm, me int) error { // by different algorithms
			buf := make([]byte, 9000*me)
			return c.Allreduce(ctx, buf, buf, session.Max)
		},
		"called Disconnect": func(c *session.Comm, me int) error {
			return []func(context.Context) error{c.Barrier, c.Disconnect}[me](ctx)
		},
		"some rank's count": func(c *session.Comm, me int) error { // the totals agree
			return c.Allgatherv(ctx, []int{1, 2}, make([]int, 3), [][]int{{2, 1}, {1, 2}}[me])
		},
	} {
		for _, err := range atOnce(firstRanks(t, ranks, 2), func(c *session.Comm) error { return call(c, c.Rank()) }) {
			require.ErrorIs(t, err, session.ErrCommFailed, want)
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestBadArgumentFailsTheOtherRanksToo(t *testing.T) {
	ranks, ctx := newJob(t, testLinks()[0], 2).open(t), testContext(t)
	a, b := make([]int, 4), make([]int, 4)
	for want, call := range map[string]func(c *session.Comm) error{
		"root 2":                 func(c *session.Comm) error { return c.Bcast(ctx, a, 2) },
		"root -1":                func(c *session.Comm) error { return errorOf(c.Ibcast(ctx, a, -1)) },
		"holds a pointer":        func(c *session.Comm) error { return c.Bcast(ctx, []string{"x"}, 0) },
		"operation is nil":       func(c *session.Comm) error { return c.Allreduce(ctx, a, b, session.NewOp[int](nil)) },
		"out has 3":              func(c *session.Comm) error { return c.Allreduce(ctx, a, b[:3], session.Sum) },
		"in and out overlap":     func(c *session.Comm) error { return c.Allreduce(ctx, a[1:], a[:3], session.Sum) },
		"pass the same slice":    func(c *session.Comm) error { return c.Allgather(ctx, a[2:], a) },
		"work in place":          func(c *session.Comm) error { return c.Alltoallv(ctx, a[1:], a[:2], []int{1, 2}, []int{1, 1}) },
		"an equal block":         func(c *session.Comm) error { return c.Alltoall(ctx, a[:3], b[:3]) },
		"the other buffer has 1": func(c *session.Comm) error { return c.Scatter(ctx, a, b[:1], 0) },
		"0 counts for out":       func(c *session.Comm) error { return c.Gatherv(ctx, a[:2], b, nil, 0) },
		"count for rank 1 is -1": func(c *session.Comm) error { return c.Allgatherv(ctx, a, b, []int{4, -1}) },
		"counts add up to 3":     func(c *session.Comm) error { return c.Scatterv(ctx, a, b[:2], []int{2, 1}, 0) },
		"in place, the counts":   func(c *session.Comm) error { return c.Alltoallv(ctx, a, a, []int{1, 3}, []int{2, 2}) },
		"receiving from itself":  func(c *session.Comm) error { return c.Alltoallv(ctx, a, b, []int{1, 3}, []int{2, 2}) },
		"a color is 0 or more":   func(c *session.Comm) error { return errorOf(c.Split(ctx, -2, 0)) },
	} {
		comms := firstRanks(t, ranks, 2)
		waiting := must(comms[1].Ibarrier(ctx))(t)
		err := call(comms[0])
		require.ErrorIs(t, err, session.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		_, err = waiting.Wait(ctx)
		require.ErrorIs(t, err, session.ErrCommFailed, want)
		assert.ErrorContains(t, err, want)
	}
}

// interruptedSum is an Allreduce of large messages that calls interrupt while they are under way.
func interruptedSum(ctx context.Context, c *session.Comm, interrupt func()) error {
	buf := make([][1024]byte, c.Size()*large/1024)
	defer clear(buf) // a race, if a transfer outlives the call
	return c.Allreduce(ctx, buf, buf, session.NewCommutativeOp(func(a, _ [1024]byte) [1024]byte {
		interrupt()
		return a
	}))
}

func TestGivingUpMidwayFailsTheOthers(t *testing.T) {
	const size = 3
	eachLink(t, func(t *testing.T, link string) {
		ranks := newJob(t, link, size).open(t)
		for name, giveUp := range map[string]func(c *session.Comm){
			"context canceled": func(c *session.Comm) {
				ctx, cancel := context.WithCancel(testContext(t))
				defer cancel()
				assert.ErrorIs(t, interruptedSum(ctx, c, cancel), context.Canceled)
			},
			"panicked": func(c *session.Comm) {
				assert.PanicsWithValue(t, "bug", func() { _ = interruptedSum(testContext(t), c, func() { panic("bug") }) })
			},
		} {
			comms := firstRanks(t, ranks, size)
			for _, err := range atOnce(comms, func(c *session.Comm) error {
				if c.Rank() == 0 {
					giveUp(c)
					return nil
				}
				return interruptedSum(testContext(t), c, func() {})
			})[1:] {
				require.ErrorIs(t, err, session.ErrCommFailed)
				assert.ErrorContains(t, err, name)
			}
		}
		together(t, ranks, func(t *testing.T, r rank) { require.NoError(t, r.Disconnect(testContext(t))) })
	})
}

// fuse is a context that ends when it has been asked a number of times whether it has.
type fuse struct {
	context.Context
	cancel context.CancelFunc
	left   int
}

func (f *fuse) Err() error {
	if f.left--; f.left < 0 {
		f.cancel()
	}
	return f.Context.Err()
}

// The last chunk is eager, so it can pass those that the root then takes back.
func TestGivingUpAtAnyStepDeliversNothingWrong(t *testing.T) {
	const chunk = large / affineSize
	session.SetCollectiveLimits(t, collective.Limits{Chunk: chunk * affineSize})
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		want := affines(chunk+1, 0)
		for step := range scaled(60, 6) {
			comms, got := firstRanks(t, []rank{a, b}, 2), make([]affine, len(want))
			r := must(comms[1].Ibcast(ctx, got, 0))(t)
			limited, cancel := context.WithCancel(ctx)
			if err := comms[0].Bcast(&fuse{limited, cancel, step % 6}, want, 0); err != nil {
				require.ErrorIs(t, err, context.Canceled)
			}
			cancel()
			if _, err := r.Wait(ctx); err != nil {
				require.ErrorIs(t, err, session.ErrCommFailed)
			} else {
				require.True(t, slices.Equal(want, got))
			}
		}
	})
}

func TestEndingItsContextGivesUpANonBlockingCollective(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		limited, cancel := context.WithCancel(ctx)
		r := must(a.Ibarrier(limited))(t)
		require.ErrorIs(t, errorOf(r.Wait(soon(t))), context.DeadlineExceeded)
		requirePending(t, r)
		cancel()
		require.ErrorIs(t, errorOf(r.Wait(ctx)), context.Canceled)
		// b may get through the barrier, which a had entered, but no further.
		require.ErrorIs(t, errors.Join(b.Barrier(ctx), b.Barrier(ctx)), session.ErrCommFailed)
	})
}

func init() {
	roles["die in a collective"] = func(ctx context.Context, r rank) error {
		return interruptedSum(ctx, r.Comm, func() { os.Exit(0) })
	}
}

func TestDeadMemberFailsEverySurvivor(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		j, ctx := newJob(t, link, 5), testContext(t)
		j.spawn(t, "die in a collective")
		var survivors []*session.Comm
		for _, s := range []*session.Session{j.init(t, 0), j.init(t, 2), j.init(t, 3), j.init(t, 4)} {
			survivors = append(survivors, world(t, s).Comm)
		}
		for _, err := range atOnce(survivors, func(c *session.Comm) error { return interruptedSum(ctx, c, func() {}) }) {
			requirePeerError(t, err, 1)
		}
		require.NoError(t, errors.Join(atOnce(survivors, func(c *session.Comm) error {
			rest, err := c.Create(ctx, must(c.Group().Exclude(1))(t))
			if err != nil {
				return err
			}
			return rest.Barrier(ctx)
		})...))
	})
}

package session_test

import (
	"context"
	"maps"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

var defaultHints = session.Info{
	"mpi_assert_allow_overtaking": "false",
	"mpi_assert_no_any_source":    "false",
	"mpi_assert_no_any_tag":       "false",
	"mpi_assert_exact_length":     "false",
	"mpi_memory_alloc_kinds":      "mpi,system",
	"ibex_eager_limit":            "auto",
}

func defaultsWith(changes session.Info) session.Info {
	info := maps.Clone(defaultHints)
	maps.Copy(info, changes)
	return info
}

// constructor is one way to make a communicator of the two ranks.
type constructor struct {
	name      string
	takesInfo bool
	make      func(context.Context, rank, session.Info) (*session.Comm, error)
}

var constructors = []constructor{
	{"World", false, func(ctx context.Context, r rank, _ session.Info) (*session.Comm, error) {
		return r.session.World(ctx)
	}},
	{"NewComm", true, func(ctx context.Context, r rank, info session.Info) (*session.Comm, error) {
		return r.session.NewComm(ctx, r.Group(), "tag", info)
	}},
	{"Dup", false, func(ctx context.Context, r rank, _ session.Info) (*session.Comm, error) { return r.Dup(ctx) }},
	{"DupWithInfo", true, func(ctx context.Context, r rank, info session.Info) (*session.Comm, error) {
		return r.DupWithInfo(ctx, info)
	}},
	{"Create", false, func(ctx context.Context, r rank, _ session.Info) (*session.Comm, error) {
		return r.Create(ctx, r.Group())
	}},
	{"Split", false, func(ctx context.Context, r rank, _ session.Info) (*session.Comm, error) { return r.Split(ctx, 0, 0) }},
	{"SplitType", true, func(ctx context.Context, r rank, info session.Info) (*session.Comm, error) {
		return r.SplitType(ctx, session.SplitShared, 0, info)
	}},
	{"Accept and Dial", true, dialOrAccept},
	{"Join", true, func(ctx context.Context, r rank, info session.Info) (*session.Comm, error) {
		return r.session.Join(ctx, joinPipe[r.Rank()], testKey, info)
	}},
}

// joinPipe has an end for each rank. Join leaves it ready for the next.
var joinPipe = func() (ends [2]net.Conn) {
	ends[0], ends[1] = net.Pipe()
	return ends
}()

// dialOrAccept has rank 0 tell rank 1 where to call.
func dialOrAccept(ctx context.Context, r rank, info session.Info) (*session.Comm, error) {
	if r.Rank() == 1 {
		address := make([]byte, 64)
		status, err := r.Recv(ctx, address, 0, 0)
		if err != nil {
			return nil, err
		}
		return r.session.Dial(ctx, string(address[:status.Bytes]), testKey, info)
	}
	l, err := r.session.Listen(ctx, "127.0.0.1:0", testKey)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	if err := r.Send(ctx, []byte(l.Addr().String()), r.Size()-1, 0); err != nil {
		return nil, err
	}
	return l.Accept(ctx, info)
}

// hintCase gives a hint, and a probe of whether it has its effect from a to b.
type hintCase struct {
	key, value string
	reported   session.Info
	inEffect   func(t *testing.T, ctx context.Context, a, b rank) bool
}

func overtakes(t *testing.T, ctx context.Context, a, b rank) bool {
	sends := []session.Request{must(a.Isend(make([]byte, large), 1, 0))(t), must(a.Isend(nil, 1, 0))(t)}
	connect(t, a, b)
	buf := make([]byte, large)
	first, second := must(b.Recv(ctx, buf, 0, 0))(t), must(b.Recv(ctx, buf, 0, 0))(t)
	require.NoError(t, session.WaitAll(ctx, sends, nil))
	require.Equal(t, large, first.Bytes+second.Bytes)
	return first.Bytes == 0
}

func asserted(t *testing.T, err error) bool {
	if err != nil {
		require.ErrorIs(t, err, session.ErrAssertion)
	}
	return err != nil
}

func probeAsserts(source, tag int) func(*testing.T, context.Context, rank, rank) bool {
	return func(t *testing.T, _ context.Context, _, b rank) bool {
		_, _, err := b.TryProbe(source, tag)
		return asserted(t, err)
	}
}

var hintCases = []hintCase{
	{"mpi_assert_allow_overtaking", "true", session.Info{session.HintAllowOvertaking: "true"}, overtakes},
	{"mpi_assert_allow_overtake", " Yes ", session.Info{session.HintAllowOvertaking: "true"}, overtakes},
	{"MPI_Assert_No_Any_Source", "TRUE", session.Info{session.HintNoAnySource: "true"}, probeAsserts(session.AnySource, 0)},
	{"mpi_assert_no_any_tag", "1", session.Info{session.HintNoAnyTag: "true"}, probeAsserts(0, session.AnyTag)},
	{"mpi_assert_exact_length", "true", session.Info{session.HintExactLength: "true"}, func(t *testing.T, ctx context.Context, a, b rank) bool {
		require.NoError(t, a.Send(ctx, []byte{1}, 1, 0))
		return asserted(t, errorOf(b.Recv(ctx, make([]byte, 2), 0, 0)))
	}},
	{"mpi_memory_alloc_kinds", "cuda:device, mpi:alloc_mem", session.Info{session.HintMemoryAllocKinds: "mpi:alloc_mem"}, func(t *testing.T, _ context.Context, a, b rank) bool {
		transfer(t, a, b, must(a.session.Alloc(8))(t), must(b.session.Alloc(8))(t))
		return asserted(t, errorOf(a.SendInit(make([]byte, 8), 1, 0)))
	}},
	{"ibex_eager_limit", "1k", session.Info{session.HintEagerLimit: "1024"}, func(t *testing.T, ctx context.Context, a, b rank) bool {
		require.NoError(t, a.Send(ctx, make([]byte, 1024), 1, 1))
		send := must(a.Isend(make([]byte, 1025), 1, 0))(t)
		connect(t, a, b)
		_, done, _ := send.Peek()
		must(b.Recv(ctx, make([]byte, 1025), 0, 0))(t)
		must(send.Wait(ctx))(t)
		return !done
	}},
}

func TestEveryConstructorWithEveryHint(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		// The parent has hints of its own, which must not be inherited.
		parents := []rank{a, b}
		for i, r := range parents {
			parents[i].Comm = must(r.DupWithInfo(ctx, session.Info{session.HintNoAnyTag: "true", session.HintAllowOvertaking: "true"}))(t)
		}
		for _, way := range constructors {
			for _, hint := range hintCases {
				t.Run(way.name+"/"+hint.key, func(t *testing.T) {
					info := session.Info{hint.key: hint.value, "someone_elses_key": "?"}
					construct := func(info session.Info) []rank {
						made := make([]rank, 2)
						together(t, parents, func(t *testing.T, r rank) {
							comm := must(way.make(ctx, r, info))(t)
							made[comm.Rank()] = rank{comm, r.session}
						})
						return made
					}
					checkAndDisconnect := func(made []rank) {
						assert.True(t, hint.inEffect(t, ctx, made[0], made[1]))
						together(t, made, func(t *testing.T, r rank) {
							assert.Equal(t, defaultsWith(hint.reported), r.Info())
							must(r.Split(ctx, 0, 0))(t).Free() // collectives ignore hints
							require.NoError(t, r.Disconnect(ctx))
						})
					}

					made := construct(nil)
					assert.Equal(t, defaultHints, made[0].Info())
					assert.False(t, hint.inEffect(t, ctx, made[0], made[1]))
					for _, r := range made {
						require.NoError(t, r.SetInfo(info))
					}
					checkAndDisconnect(made)
					if way.takesInfo {
						checkAndDisconnect(construct(info))
					}
				})
			}
		}
	})
}

func TestBadHintChangesNothing(t *testing.T) {
	r, ctx := world(t, alone(t, session.Options{})), testContext(t)
	for key := range defaultHints {
		for _, value := range []string{"-1 perhaps", strings.Repeat("1", session.MaxHintLength+1)} {
			info := session.Info{session.HintNoAnySource: "true", session.HintAllowOvertaking: "true"}
			info[key] = value
			err := r.SetInfo(info)
			require.ErrorIs(t, err, session.ErrInvalid)
			assert.ErrorContains(t, err, key)
			assert.Equal(t, defaultHints, r.Info())
			for _, way := range constructors {
				if way.takesInfo {
					parent := rank{must(r.Dup(ctx))(t), r.session} // a failed collective spends it
					require.ErrorIs(t, errorOf(way.make(ctx, parent, info)), session.ErrInvalid, way.name)
				}
			}
		}
	}
}

func TestOvertakingTurnsOnInFlightAndNeverOff(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		must(a.Isend(pattern(large, 1), 1, 0))(t)
		require.NoError(t, a.Send(ctx, pattern(8, 2), 1, 0))
		connect(t, a, b)
		require.NoError(t, b.SetInfo(session.Info{session.HintAllowOvertaking: "true", session.HintNoAnyTag: "true"}))
		require.NoError(t, b.SetInfo(session.Info{session.HintAllowOvertaking: "false", session.HintNoAnyTag: "false"}))
		assert.Equal(t, defaultsWith(session.Info{session.HintAllowOvertaking: "true"}), b.Info())

		buf := make([]byte, large)
		requirePattern(t, buf[:must(b.Recv(ctx, buf, 0, session.AnyTag))(t).Bytes], 2)
		requirePattern(t, buf[:must(b.Recv(ctx, buf, 0, session.AnyTag))(t).Bytes], 1)
	})
}

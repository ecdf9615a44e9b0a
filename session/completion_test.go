package session_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

// junk is what a reused status held before the call.
var junk = session.Status{Source: 9, Tag: 9, Bytes: 9, Canceled: true, Err: errors.New("left over")}

// answer is what any completion call says about a slice of one request.
type answer struct {
	status session.Status
	done   bool
	index  int // for the Any and Some forms
	err    error
}

type completionCall struct {
	name                   string
	blocks, peeks, several bool
	indexed                bool
	call                   func(context.Context, []session.Request) answer
}

type (
	anyFunc  = func([]session.Request) (int, session.Status, bool, error)
	someFunc = func([]session.Request, []int, []session.Status) (int, error)
)

func completionCalls() []completionCall {
	single := func(f func(session.Request) (session.Status, bool, error), reqs []session.Request) answer {
		status, done, err := f(reqs[0])
		return answer{status: status, done: done, err: err}
	}
	all := func(f func([]session.Request, []session.Status) (bool, error), reqs []session.Request) answer {
		statuses := []session.Status{junk}
		done, err := f(reqs, statuses)
		return answer{status: statuses[0], done: done, err: err}
	}
	first := func(f anyFunc, reqs []session.Request) answer {
		index, status, done, err := f(reqs)
		return answer{status, done, index, err}
	}
	some := func(f someFunc, reqs []session.Request) answer {
		indices, statuses := []int{9}, []session.Status{junk}
		n, err := f(reqs, indices, statuses)
		if n == 1 {
			return answer{statuses[0], true, indices[0], err}
		}
		return answer{session.EmptyStatus(), n == session.Undefined, session.Undefined, err}
	}
	ended := func(err error) bool { return !errors.Is(err, context.DeadlineExceeded) }
	type reqs = []session.Request
	return []completionCall{
		{name: "Wait", blocks: true, call: func(ctx context.Context, r reqs) answer {
			status, err := r[0].Wait(ctx)
			return answer{status: status, done: ended(err), err: err}
		}},
		{name: "Test", call: func(_ context.Context, r reqs) answer { return single(session.Request.Test, r) }},
		{name: "Peek", peeks: true, call: func(_ context.Context, r reqs) answer { return single(session.Request.Peek, r) }},

		{name: "WaitAll", blocks: true, several: true, call: func(ctx context.Context, r reqs) answer {
			return all(func(r reqs, s []session.Status) (bool, error) {
				err := session.WaitAll(ctx, r, s)
				return ended(err), err
			}, r)
		}},
		{name: "TestAll", several: true, call: func(_ context.Context, r reqs) answer { return all(session.TestAll, r) }},
		{name: "PeekAll", peeks: true, several: true, call: func(_ context.Context, r reqs) answer { return all(session.PeekAll, r) }},

		{name: "WaitAny", blocks: true, several: true, indexed: true, call: func(ctx context.Context, r reqs) answer {
			index, status, err := session.WaitAny(ctx, r)
			return answer{status, ended(err), index, err}
		}},
		{name: "TestAny", several: true, indexed: true, call: func(_ context.Context, r reqs) answer { return first(session.TestAny, r) }},
		{name: "PeekAny", peeks: true, several: true, indexed: true, call: func(_ context.Context, r reqs) answer { return first(session.PeekAny, r) }},

		{name: "WaitSome", blocks: true, several: true, indexed: true, call: func(ctx context.Context, r reqs) answer {
			return some(func(r reqs, i []int, s []session.Status) (int, error) { return session.WaitSome(ctx, r, i, s) }, r)
		}},
		{name: "TestSome", several: true, indexed: true, call: func(_ context.Context, r reqs) answer { return some(session.TestSome, r) }},
		{name: "PeekSome", peeks: true, several: true, indexed: true, call: func(_ context.Context, r reqs) answer { return some(session.PeekSome, r) }},
	}
}

func TestEveryCompletionCallOnEveryState(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		received := func(t *testing.T, room int) session.Request {
			r := must(b.Irecv(make([]byte, room), session.AnySource, session.AnyTag))(t)
			require.NoError(t, a.Send(ctx, []byte("four"), 1, 5))
			return await(t, r)
		}
		empty := session.EmptyStatus()
		states := []struct {
			name            string
			make            func(t *testing.T) session.Request
			status          session.Status
			err             error
			idle, pending   bool
			staysAfterwards bool
		}{
			{name: "null", idle: true, status: empty, staysAfterwards: true, make: func(*testing.T) session.Request { return session.Request{} }},
			{name: "inactive", idle: true, status: empty, staysAfterwards: true, make: func(t *testing.T) session.Request {
				return must(b.RecvInit(nil, 0, 1))(t)
			}},
			{name: "pending", pending: true, status: empty, staysAfterwards: true, make: func(t *testing.T) session.Request {
				return must(b.Irecv(nil, 0, 99))(t)
			}},
			{name: "received", status: session.Status{Tag: 5, Bytes: 4}, make: func(t *testing.T) session.Request { return received(t, 4) }},
			{name: "sent", status: session.Status{Source: 1, Tag: 6}, make: func(t *testing.T) session.Request {
				return await(t, must(b.Isend(nil, 0, 6))(t))
			}},
			{name: "persistent and done", status: session.Status{Source: 1, Tag: 6}, staysAfterwards: true, make: func(t *testing.T) session.Request {
				r := must(b.SendInit(nil, 0, 6))(t)
				require.NoError(t, r.Start())
				return await(t, r)
			}},
			{name: "failed", status: session.Status{Tag: 5, Bytes: 2}, err: session.ErrTruncated, make: func(t *testing.T) session.Request {
				return received(t, 2)
			}},
			{name: "cancelled", status: session.Status{Source: session.AnySource, Tag: session.AnyTag, Canceled: true}, make: func(t *testing.T) session.Request {
				r := must(b.Irecv(nil, session.AnySource, session.AnyTag))(t)
				require.NoError(t, r.Cancel())
				return r
			}},
			{name: "stale", status: empty, err: session.ErrStale, make: func(t *testing.T) session.Request {
				r := received(t, 4)
				must(r.Wait(ctx))(t)
				must(b.Irecv(nil, 0, 99))(t) // the slot's next occupant
				return r
			}},
		}
		for _, call := range completionCalls() {
			for _, state := range states {
				t.Run(call.name+"/"+state.name, func(t *testing.T) {
					r, callCtx, wantErr := state.make(t), ctx, state.err
					if state.pending && call.blocks {
						callCtx, wantErr = soon(t), context.DeadlineExceeded
					}
					reqs := []session.Request{r}
					got := call.call(callCtx, reqs)

					assert.Equal(t, !state.pending, got.done)
					require.ErrorIs(t, got.err, wantErr)
					failed := state.name == "failed"
					assert.Equal(t, failed && call.several, errors.Is(got.err, session.ErrInStatus))
					if failed {
						require.ErrorIs(t, got.err, got.status.Err)
						require.ErrorIs(t, got.status.Err, state.err)
						got.status.Err = nil
					}
					assert.Equal(t, state.status, got.status)
					if call.indexed {
						assert.Equal(t, state.idle || state.pending, got.index == session.Undefined)
					}

					consumed := !call.peeks && !state.staysAfterwards
					if consumed && call.several {
						assert.Zero(t, reqs[0])
					} else {
						assert.Equal(t, r, reqs[0])
					}
					_, _, err := r.Peek()
					assert.Equal(t, consumed || state.name == "stale", errors.Is(err, session.ErrStale))
				})
			}
		}
	})
}

func TestEachStatusHoldsItsOwnOutcome(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		require.NoError(t, b.SetInfo(session.Info{session.HintExactLength: "true"}))
		stale := must(b.Isend(nil, 0, 0))(t)
		must(stale.Wait(ctx))(t)
		reqs := []session.Request{{}, stale}
		for tag, room := range []int{4, 1, 9, 4} {
			reqs = append(reqs, must(b.Irecv(make([]byte, room), 0, tag))(t))
		}
		for tag := range 3 {
			require.NoError(t, a.Send(ctx, []byte("four"), 1, tag))
		}
		await(t, reqs[4])

		before := append([]session.Request(nil), reqs...)
		require.ErrorIs(t, session.WaitAll(soon(t), reqs, nil), context.DeadlineExceeded)
		require.Equal(t, before, reqs, "a call that expires completes nothing")
		indices := make([]int, len(reqs))
		n, _ := session.PeekSome(reqs, indices, nil)
		assert.Equal(t, []int{1, 2, 3, 4}, indices[:n])

		require.NoError(t, reqs[5].Cancel())
		statuses := []session.Status{junk, junk, junk, junk, junk, junk}
		err := session.WaitAll(ctx, reqs, statuses)
		for _, want := range []error{session.ErrInStatus, session.ErrTruncated, session.ErrAssertion, session.ErrStale} {
			require.ErrorIs(t, err, want)
		}
		require.ErrorIs(t, statuses[3].Err, session.ErrTruncated)
		require.ErrorIs(t, statuses[4].Err, session.ErrAssertion)
		statuses[3].Err, statuses[4].Err = nil, nil
		assert.Equal(t, []session.Status{
			session.EmptyStatus(), session.EmptyStatus(), {Bytes: 4}, {Tag: 1, Bytes: 1}, {Tag: 2, Bytes: 4}, {Tag: 3, Canceled: true},
		}, statuses)
		assert.Equal(t, make([]session.Request, 6), reqs)
	})
}

func TestRequestsOfTwoSessionsDoNotMix(t *testing.T) {
	var reqs []session.Request
	for range 2 {
		reqs = append(reqs, must(world(t, alone(t, session.Options{})).Irecv(nil, 0, 0))(t))
	}
	require.ErrorIs(t, session.WaitAll(testContext(t), reqs, nil), session.ErrInvalid)
	requirePending(t, reqs[0])
}

package session_test

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/session"
)

const anyAccess = session.AccessRead | session.AccessWrite | session.AccessAtomic

func at(offset int, buf []byte) session.Block { return session.Block{Buf: buf, Offset: offset} }

// expose returns a region, and its key as a peer would get it.
func expose(t *testing.T, s *session.Session, buf []byte, access session.Access) (*session.Region, session.Key) {
	region := must(s.Expose(buf, access))(t)
	var key session.Key
	require.NoError(t, key.UnmarshalBinary(must(region.Key().MarshalBinary())(t)))
	require.Equal(t, region.Key(), key)
	return region, key
}

// exposed copies memory that r's session serves. A program would hear of a peer's
// access through that session; here the race detector needs a call to see that order.
func (r rank) exposed(memory []byte) []byte {
	r.session.Stats()
	defer r.session.Stats()
	return slices.Clone(memory)
}

// scatter cuts buf into blocks that mirror it, of sizes from none to many frames, last first.
func scatter(buf []byte) (blocks []session.Block) {
	for i, offset := 0, 0; offset < len(buf); i++ {
		size := min([]int{1, 0, 8, 65, 8192, 8193, 70_000}[i%7], len(buf)-offset)
		blocks, offset = append(blocks, at(offset, buf[offset:][:size])), offset+size
	}
	slices.Reverse(blocks)
	return blocks
}

func TestBatchesOfBlocks(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		ctx, ranks := testContext(t), newJob(t, link, 2).open(t)
		memory := make([]byte, large)
		region, key := expose(t, ranks[1].session, memory, anyAccess) // before any connection
		assert.Equal(t, link == "rc", region.OneSided())
		for seed, origin := range ranks { // the second is the owner itself
			require.NoError(t, origin.Put(ctx, 1, key, scatter(pattern(large, seed))...))
			requirePattern(t, ranks[1].exposed(memory), seed)

			in := make([]byte, large)
			blocks := scatter(in)
			req := must(origin.Iget(1, key, blocks...))(t)
			clear(blocks)
			assert.Equal(t, session.Status{Source: 1, Bytes: large}, must(req.Wait(ctx))(t))
			requirePattern(t, in, seed)
			require.NoError(t, origin.Get(ctx, 1, key))
		}

		in, reqs := make([]byte, 300), []session.Request{}
		for i := range in { // more than may be under way
			reqs = append(reqs, must(ranks[0].Iget(1, key, at(i, in[i:i+1])))(t))
		}
		require.NoError(t, session.WaitAll(ctx, reqs, nil))
		assert.Equal(t, memory[:len(in)], in)
	})
}

func TestAtomics(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		words := []int64{0, 40, 0}
		_, key := expose(t, b.session, session.Bytes(words), session.AccessAtomic)
		assert.EqualValues(t, 40, must(a.FetchAndAdd(ctx, 1, key, 8, -42))(t))
		assert.EqualValues(t, -2, must(a.CompareAndSwap(ctx, 1, key, 8, 0, 5))(t))
		var old int64
		must(must(a.IcompareAndSwap(1, key, 8, -2, 7, &old))(t).Wait(ctx))(t)
		must(must(a.IfetchAndAdd(1, key, 16, 3, nil))(t).Wait(ctx))(t)
		assert.EqualValues(t, -2, old)
		assert.ErrorIs(t, errorOf(a.FetchAndAdd(ctx, 1, key, 4, 1)), session.ErrAccess)
		assert.Equal(t, session.Bytes([]int64{0, 7, 3}), b.exposed(session.Bytes(words)))
	})
}

func TestRefusedAccessHarmsNobody(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		memory, buf := pattern(64, 1), make([]byte, 8)
		_, readable := expose(t, b.session, memory, session.AccessRead)
		_, writable := expose(t, b.session, memory, session.AccessWrite)
		_, own := expose(t, a.session, make([]byte, 64), anyAccess)
		for _, c := range []struct{ got, want error }{
			{a.Get(ctx, 1, readable, at(57, buf)), session.ErrAccess},
			{a.Get(ctx, 1, readable, at(-1, buf)), session.ErrAccess},
			{a.Put(ctx, 1, writable, at(0, buf), at(1<<63-1, buf)), session.ErrAccess},
			{a.Put(ctx, 1, readable, at(0, buf)), session.ErrAccess},
			{a.Get(ctx, 1, writable, at(0, buf)), session.ErrAccess},
			{errorOf(a.FetchAndAdd(ctx, 1, writable, 0, 1)), session.ErrAccess},
			{a.Put(ctx, 1, own, at(0, buf)), session.ErrRegionClosed},
			{a.Get(ctx, 1, session.Key{}, at(0, buf)), session.ErrInvalid},
			{a.Get(ctx, 2, readable, at(0, buf)), session.ErrInvalid},
			{errorOf(a.session.Expose(buf, 0)), session.ErrInvalid},
			{new(session.Key).UnmarshalBinary(append(must(own.MarshalBinary())(t), 0)), session.ErrInvalid},
		} {
			assert.ErrorIs(t, c.got, c.want)
		}
		require.NoError(t, a.Get(ctx, 1, readable, at(56, buf)))
		assert.Equal(t, memory[56:], buf)
		requirePattern(t, memory, 1)
	})
}

func TestClosedRegionFailsOnlyItsOwnAccesses(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		const size = 20_000
		revoked, live := pattern(size, 1), make([]byte, 2*size)
		region, stale := expose(t, b.session, revoked, anyAccess)
		_, key := expose(t, b.session, live, anyAccess)
		_, back := expose(t, a.session, pattern(size, 2), anyAccess)
		require.NoError(t, region.Close())
		require.NoError(t, region.Close())
		expose(t, b.session, revoked, anyAccess) // takes the closed region's slot

		for seed, bad := range []func(int, session.Key, ...session.Block) (session.Request, error){a.Iget, a.Iput} {
			out, in := pattern(2*size, seed), make([]byte, size)
			first := must(a.Iput(1, key, at(0, out[:size])))(t)
			refused := must(bad(1, stale, scatter(make([]byte, size))...))(t)
			others := []session.Request{first, must(a.Iput(1, key, at(size, out[size:])))(t)}
			crossing := must(b.Iget(0, back, at(0, in)))(t)
			require.ErrorIs(t, errorOf(refused.Wait(ctx)), session.ErrRegionClosed)
			require.NoError(t, session.WaitAll(ctx, others, nil))
			must(crossing.Wait(ctx))(t)
			requirePattern(t, b.exposed(live), seed)
			requirePattern(t, in, 2)
		}
		require.ErrorIs(t, errorOf(a.FetchAndAdd(ctx, 1, stale, 0, 1)), session.ErrRegionClosed)
		requirePattern(t, revoked, 1)
		connect(t, a, b)

		req := must(a.Iput(1, stale, at(0, live[:1])))(t)
		require.NoError(t, req.Free())
		require.ErrorIs(t, a.session.Finalize(ctx), session.ErrRegionClosed, "nobody else would hear of it")
	})
}

func TestCloseInMidTransfer(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		for _, access := range []func(context.Context, int, session.Key, ...session.Block) error{a.Get, a.Put} {
			memory, buf := pattern(4*large, 1), pattern(4*large, 1)
			region, key := expose(t, b.session, memory, anyAccess)
			require.NoError(t, access(ctx, 1, key, at(0, buf)))
			ended := make(chan error)
			go func() {
				var err error
				for err == nil {
					err = access(ctx, 1, key, at(0, buf))
				}
				ended <- err
			}()
			connect(t, a, b)
			require.NoError(t, region.Close())
			fill(memory, 2)
			require.ErrorIs(t, <-ended, session.ErrRegionClosed)
			requirePattern(t, memory, 2)
			requirePattern(t, buf, 1)
		}
	})
}

func TestMemoryThatCannotBeRegistered(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		const size = 40_000
		sealed := fill(must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON))(t), 1)
		defer func() { require.NoError(t, unix.Munmap(sealed)) }()
		require.NoError(t, unix.Mprotect(sealed, unix.PROT_READ))

		in := make([]byte, size)
		region, key := expose(t, b.session, sealed, session.AccessRead)
		assert.False(t, region.OneSided())
		require.NoError(t, a.Get(ctx, 1, key, at(0, in)))
		requirePattern(t, in, 1)
		require.NoError(t, region.Close())

		clear(in)
		_, key = expose(t, b.session, in, session.AccessWrite)
		require.NoError(t, a.Put(ctx, 1, key, at(0, sealed)))
		requirePattern(t, b.exposed(in), 1)
	})
}

func TestTeardownClosesRegions(t *testing.T) {
	eachPair(t, func(t *testing.T, ctx context.Context, a, b rank) {
		here, there, buf := make([]byte, large), pattern(8, 1), make([]byte, 8)
		_, keyHere := expose(t, a.session, here, anyAccess)
		region, key := expose(t, b.session, there, anyAccess)
		last := must(b.Irecv(nil, 0, 0))(t)
		must(b.Iput(0, keyHere, at(0, pattern(large, 2))))(t)
		b.session.Free()

		require.NoError(t, a.Get(ctx, 1, key, at(0, buf)), "an operation is still pending there")
		requirePattern(t, buf, 1)
		require.NoError(t, a.Send(ctx, nil, 1, 0))
		must(last.Wait(ctx))(t)
		require.NoError(t, awaitDone(t, b.session))
		requirePattern(t, a.exposed(here), 2)

		err := a.Put(ctx, 1, key, at(0, make([]byte, 8)))
		require.ErrorIs(t, err, session.ErrPeerClosed)
		requirePeerError(t, err, 1)
		requirePattern(t, there, 1)
		require.NoError(t, region.Close())
		assert.ErrorIs(t, errorOf(b.session.Expose(there, anyAccess)), session.ErrClosed)
	})
}

// The role "expose" sends rank 0 the keys of a closed region and an open one, and waits.
func init() {
	roles["expose"] = func(ctx context.Context, r rank) error {
		var keys [2][]byte
		for i := range keys {
			region, err := r.session.Expose(pattern(large, i), anyAccess)
			if err == nil && i == 0 {
				err = region.Close()
			}
			if err != nil {
				return err
			}
			keys[i], _ = region.Key().MarshalBinary()
		}
		for _, key := range keys {
			if err := r.Send(ctx, key, 0, 0); err != nil {
				return err
			}
		}
		return errorOf(r.Recv(ctx, nil, 0, 0))
	}
}

func TestStoppedOwner(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		j := newJob(t, link, 2)
		j.Grace = 300 * time.Millisecond
		owner := j.spawn(t, "expose")
		ctx, r := testContext(t), world(t, j.init(t, 0))
		var stale, key session.Key
		for _, key := range []*session.Key{&stale, &key} {
			buf := make([]byte, 1024)
			require.NoError(t, key.UnmarshalBinary(buf[:must(r.Recv(ctx, buf, 1, 0))(t).Bytes]))
		}
		in := make([]byte, large)
		for seed := 1; seed <= 2; seed++ {
			owner.stop(t)
			if link == "rc" {
				require.NoError(t, r.Get(ctx, 1, key, scatter(in)...))
				requirePattern(t, in, seed)
				require.NoError(t, r.Put(ctx, 1, key, scatter(pattern(large, seed+1))...))
			} else {
				require.ErrorIs(t, r.Get(soon(t), 1, key, at(0, in)), context.DeadlineExceeded)
			}
			fill(in, 9)
			owner.resume(t)
			require.ErrorIs(t, r.Get(ctx, 1, stale, at(0, make([]byte, 8))), session.ErrRegionClosed)
			requirePattern(t, in, 9) // no late answer was written there
		}

		owner.stop(t)
		_, err := r.FetchAndAdd(soon(t), 1, key, 0, 1)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		requirePeerError(t, err, 1)
	})
}

func TestCounterOverMixedLinksEndsExact(t *testing.T) {
	links, want := []string{"shm,tcp", "shm,tcp", "tcp", "tcp"}, []string{"self", "shm", "tcp", "tcp"}
	if slices.Equal(testLinks(), []string{"rc"}) {
		links, want = []string{"shm,rc,tcp", "shm,rc,tcp", "rc,tcp", "tcp"}, []string{"self", "shm", "rc", "tcp"}
	}
	j, ranks := newJob(t, "", len(links)), make([]rank, len(links))
	j.Logger = slog.New(slog.DiscardHandler) // tcp is meant here
	for r := range ranks {
		j.Link = links[r]
		ranks[r].session = j.init(t, r)
	}
	for r := range ranks {
		ranks[r] = world(t, ranks[r].session)
	}

	ctx, rounds := testContext(t), scaled(500, 30)
	counter, tickets := make([]int64, 1), make([][]int64, len(ranks))
	together(t, ranks, func(t *testing.T, r rank) {
		var mine []byte
		if r.Rank() == 0 {
			mine = session.Bytes(counter)
		}
		w := must(r.NewWindow(ctx, mine, nil))(t)
		assert.Equal(t, want[r.Rank()], must(r.Route(ctx, 0))(t).Link)
		for range rounds {
			added := must(w.FetchAndAdd(ctx, 0, 0, 1))(t)
			swapped := added
			for seen := added + 1; seen != swapped; {
				swapped = seen
				seen = must(w.CompareAndSwap(ctx, 0, 0, swapped, swapped+1))(t)
			}
			tickets[r.Rank()] = append(tickets[r.Rank()], added, swapped)
			if r.Rank() == 0 {
				tickets[0] = append(tickets[0], atomic.AddInt64(&counter[0], 1)-1)
			}
		}
		require.NoError(t, w.Free(ctx))
	})
	require.EqualValues(t, rounds*(2*len(ranks)+1), counter[0])
	for i, ticket := range slices.Sorted(slices.Values(slices.Concat(tickets...))) {
		require.EqualValues(t, i, ticket, "each value is seen once")
	}
}

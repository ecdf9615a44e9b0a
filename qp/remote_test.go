package qp

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/qp/fake"
	"github.com/ibex-rdma/ibex/rndv"
	"github.com/ibex-rdma/ibex/verbs"
)

const readWrite = link.AccessRead | link.AccessWrite

// member is a real engine on a fake host, since mending takes both.
type member struct {
	*rndv.Context

	t      *testing.T
	ctx    context.Context
	engine *rndv.Engine
	link   link.Link
	system *fake.Host
	rank   int
}

// attached is the network of engines that the test connects itself.
type attached struct{}

func (attached) Connect(rndv.PeerID) {}
func (attached) Close(error)         {}

// pipeEnd is a control channel.
type pipeEnd struct {
	in, out chan []byte
	closed  chan struct{}
	close   func()
}

func (p pipeEnd) Send(msg []byte) error { p.out <- msg; return nil }
func (p pipeEnd) Close() error          { p.close(); return nil }

func (p pipeEnd) Recv() ([]byte, error) {
	select {
	case msg := <-p.in:
		return msg, nil
	case <-p.closed:
	}
	if len(p.in) > 0 {
		return <-p.in, nil
	}
	return nil, io.EOF
}

func newMember(t *testing.T, rank int, system *fake.Host, config Config) *member {
	sleeper, err := link.NewSleeper()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	m := &member{t: t, ctx: ctx, system: system, rank: rank}
	m.engine = rndv.New(rndv.Config{
		Self: rndv.PeerID(rank), Sleeper: sleeper, Linger: time.Minute, Grace: 50 * time.Millisecond, Released: func() error { return nil },
	})
	m.link = openOn(t, system, m.engine.Host(), config)
	m.engine.Start([]link.Link{m.link}, func() rndv.Network { return attached{} })
	t.Cleanup(func() { _ = m.engine.Finalize(ctx) })
	m.Context, err = m.engine.OpenContext(wire.Family{}, []rndv.PeerID{0, 1}, rndv.Hints{})
	require.NoError(t, err)
	return m
}

func (l *lab) members(t *testing.T) (a, b *member) {
	return newMember(t, 0, l.Host(l.kind(l.Fabric)), l.config), newMember(t, 1, l.Host(l.kind(l.Fabric)), l.config)
}

func join(a, b *member) {
	leader, follower := linktest.Handshakes()
	defer leader.Close()
	defer follower.Close()
	pipes, closed := [2]chan []byte{make(chan []byte, 16), make(chan []byte, 16)}, make(chan struct{})
	hangUp := sync.OnceFunc(func() { close(closed) })
	var both sync.WaitGroup
	for m, h := range map[*member]link.Handshake{a: leader, b: follower} {
		both.Go(func() {
			conn, err := m.link.Connect(m.ctx, h)
			control := pipeEnd{pipes[m.rank], pipes[1-m.rank], closed, hangUp}
			m.engine.Attach(rndv.PeerID(1-m.rank), link.Connection{Conn: conn, Control: control, Link: "rc"}, err)
		})
	}
	both.Wait()
	for _, m := range []*member{a, b} {
		_, err := m.Route(m.ctx, 1-m.rank)
		require.NoError(m.t, err)
	}
}

func (m *member) expose(buf []byte, access link.Access) *rndv.Region {
	r, err := m.engine.Expose(buf, access)
	require.NoError(m.t, err)
	return r
}

// start accesses the other member's region, in blocks that mirror buf.
func (m *member) start(verb wire.Kind, r *rndv.Region, buf []byte) rndv.Ref {
	var blocks []rndv.Block
	for i, offset := 0, 0; offset < len(buf); i++ {
		size := min([]int{8, 65, bounceSize, 3 * bounceSize}[i%4], len(buf)-offset)
		blocks, offset = append(blocks, rndv.Block{Buf: buf[offset:][:size], Offset: offset}), offset+size
	}
	ref, err := m.StartAccess(&rndv.Access{Verb: verb, Rank: 1 - m.rank, Key: r.Key()}, blocks)
	require.NoError(m.t, err)
	return ref
}

func (m *member) wait(r rndv.Ref) error {
	_, err := rndv.One(m.ctx, r, rndv.Wait, new(rndv.Status))
	return err
}

const regionSize = 200_000

func filled(seed int) []byte {
	buf := make([]byte, regionSize)
	linktest.Fill(buf, seed)
	return buf
}

// roundTrip writes a region and reads it back.
func (m *member) roundTrip(r *rndv.Region, seed int) {
	in := make([]byte, regionSize)
	require.NoError(m.t, m.wait(m.start(wire.Put, r, filled(seed))))
	require.NoError(m.t, m.wait(m.start(wire.Get, r, in)))
	require.True(m.t, linktest.Filled(in, seed))
}

// frozen runs f while m's engine can do nothing.
func (m *member) frozen(f func()) {
	host := m.engine.Host()
	host.Lock()
	defer host.Unlock()
	f()
}

func TestStaleKeysCostOneSidedServiceNothing(t *testing.T) {
	for name, c := range map[string]struct {
		personality
		Config
	}{
		"RoCE":           {personality: roce},
		"NoSRQ":          {personality: noSRQ},
		"SmallestQueues": {infiniBand, Config{SmallestQueues: true}},
		"ReusedKeys":     {personality: roce.with(func(a *fake.Adapter) { a.ReusesKeys = true })},
		"Meagre": {personality: infiniBand.with(func(a *fake.Adapter) {
			a.Port.MaxMsgSize, a.MaxQPRdAtom, a.MaxCQE = 10_000, 3, 255
		})},
	} {
		t.Run(name, func(t *testing.T) {
			lab := newLab(t, c.personality, c.Config)
			a, b := lab.members(t)
			memory, revoked := make([]byte, regionSize), filled(1)
			live, here := b.expose(memory, readWrite), a.expose(filled(2), link.AccessRead)
			stale, staleHere := b.expose(revoked, readWrite), a.expose(make([]byte, 8), readWrite)
			require.NoError(t, stale.Close())
			require.NoError(t, staleHere.Close())
			b.expose(revoked, readWrite)
			join(a, b)

			for round, verb := range []wire.Kind{wire.Get, wire.Put, wire.Get, wire.Put} {
				b.frozen(func() { a.roundTrip(live, round) })

				in := make([]byte, regionSize)
				lab.Hold()
				refused, behind := a.start(verb, stale, make([]byte, 100)), a.start(wire.Put, live, filled(10+round))
				crossing := b.start(wire.Get, here, in)
				var refusedThere rndv.Ref
				if round >= 2 { // both ends notice at once
					refusedThere = b.start(verb, staleHere, make([]byte, 8))
				}
				lab.Resume()
				require.ErrorIs(t, a.wait(refused), rndv.ErrRegionClosed)
				require.NoError(t, a.wait(behind))
				require.NoError(t, b.wait(crossing))
				if round >= 2 {
					require.ErrorIs(t, b.wait(refusedThere), rndv.ErrRegionClosed)
				}
				require.True(t, linktest.Filled(memory, 10+round) && linktest.Filled(in, 2) && linktest.Filled(revoked, 1))
			}
			b.frozen(func() { a.roundTrip(live, 20) })
			assert.Equal(t, 2, a.system.Resources().QPs)
		})
	}
}

func TestLaneThatCannotBeReplacedLeavesFrames(t *testing.T) {
	var log bytes.Buffer
	fabric := newFabric(t)
	a := newMember(t, 0, adapters{roce}.host(fabric), Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	b := newMember(t, 1, adapters{roce.with(func(a *fake.Adapter) { a.QPsEver = 2 })}.host(fabric), Config{})
	join(a, b)
	live, stale := b.expose(make([]byte, regionSize), readWrite), b.expose(make([]byte, 8), readWrite)
	require.NoError(t, stale.Close())
	require.ErrorIs(t, a.wait(a.start(wire.Get, stale, make([]byte, 8))), rndv.ErrRegionClosed)
	a.roundTrip(live, 1)
	assert.Contains(t, log.String(), "no longer one-sided")
	assert.Equal(t, 1, a.system.Resources().QPs)
}

func TestExposureCoversEveryDeviceAndEndsWithItsRegion(t *testing.T) {
	fabric := newFabric(t)
	a := newMember(t, 0, adapters{roce}.host(fabric), Config{})
	b := newMember(t, 1, adapters{infiniBand, roce}.host(fabric), Config{})
	require.NoError(t, b.expose(make([]byte, 8), readWrite).Close())
	assert.Zero(t, b.system.Resources())

	region := b.expose(make([]byte, regionSize), readWrite)
	join(a, b)
	b.frozen(func() { a.roundTrip(region, 1) })
}

func TestExposureHasJustItsRangeAndAccess(t *testing.T) {
	a, b := newLab(t, roce, Config{}).members(t)
	join(a, b)
	memory := filled(1)
	for verb, forge := range map[wire.Kind]func(*wire.Key){
		wire.Get: func(k *wire.Key) { k.Size++ },
		wire.Put: func(k *wire.Key) { k.Access, k.Size = uint8(readWrite), 8 },
	} {
		key := b.expose(memory[:100], link.AccessRead).Key()
		forge(&key)
		err := a.DoAccess(a.ctx, &rndv.Access{Verb: verb, Rank: 1, Key: key}, []rndv.Block{{Buf: make([]byte, key.Size)}})
		assert.ErrorIs(t, err, rndv.ErrAccess)
	}
	assert.True(t, linktest.Filled(memory, 1))
}

func TestRegionOverTheMemlockLimitIsServedInFrames(t *testing.T) {
	var log bytes.Buffer
	fabric := newFabric(t)
	a := newMember(t, 0, adapters{roce}.host(fabric), Config{})
	b := newMember(t, 1, adapters{roce}.host(fabric).LimitMemlock(regionSize), Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	region := b.expose(make([]byte, regionSize), readWrite)
	assert.Empty(t, region.Key().Grant)
	assert.Contains(t, log.String(), "ulimit -l")
	join(a, b)
	a.roundTrip(region, 1)
}

func TestPutIsConfirmedByARead(t *testing.T) {
	lab := newLab(t, roce, Config{})
	a, b := lab.members(t)
	join(a, b)
	region := b.expose(make([]byte, regionSize), link.AccessWrite)
	require.NoError(t, a.wait(a.start(wire.Put, region, make([]byte, 8))))
	before := lab.Stats()
	require.NoError(t, a.wait(a.start(wire.Put, region, make([]byte, 73))))
	after := lab.Stats()
	assert.Equal(t, [3]int{2, 1, 0}, [3]int{after.Writes - before.Writes, after.Reads - before.Reads, after.Sends - before.Sends})
}

func TestStalledGetGivesItsBufferBack(t *testing.T) {
	lab := newLab(t, roce, Config{})
	a, b := lab.members(t)
	join(a, b)
	region, in := b.expose(filled(1), readWrite), make([]byte, regionSize)
	require.NoError(t, a.wait(a.start(wire.Get, region, make([]byte, 8))))
	lab.Hold()
	get := a.start(wire.Get, region, in)
	require.NoError(t, rndv.Cancel(get))
	var status rndv.Status
	_, err := rndv.One(a.ctx, get, rndv.Wait, &status)
	require.NoError(t, err)
	assert.True(t, status.Canceled)
	lab.Resume()
	require.NoError(t, a.engine.Finalize(a.ctx))
	assert.True(t, bytes.Equal(in, make([]byte, regionSize)))
}

func TestStrangersHaveNoLane(t *testing.T) {
	a, _ := newLab(t, roce, Config{Strangers: true}).pair()
	assert.Equal(t, 1, systemOf(a.Node).Resources().QPs)
	assert.NotImplements(t, (*link.Accessor)(nil), a.Conn)
	a.Node.Do(func() { assert.Nil(t, a.Node.Link.(link.Exposer).Expose(make([]byte, 8), readWrite)) })
}

func TestBadMendNoteFailsTheConnection(t *testing.T) {
	unasked := append([]byte{1}, make([]byte, 9)...)
	for _, note := range [][]byte{nil, make([]byte, link.MaxNote), unasked} {
		a, _ := newLab(t, roce, Config{}).pair()
		a.Node.Do(func() { a.Conn.(link.Accessor).Mend(note) })
		require.NoError(t, a.Node.Await(func() bool { return a.Err != nil }))
		assert.ErrorIs(t, a.Err, errBadNote)
	}
}

func TestOnlyTheNewestRevokedKeysAreKept(t *testing.T) {
	var pd guardedPD
	for key := range verbs.RKey(maxRevoked + 1) {
		pd.revoked(verbs.Region{RKey: key, Addr: 100, Length: 10})
	}
	assert.False(t, pd.revives(verbs.Region{RKey: 0, Addr: 100, Length: 10}))
	assert.True(t, pd.revives(verbs.Region{RKey: 1, Addr: 109, Length: 10}))
	assert.False(t, pd.revives(verbs.Region{RKey: 1, Addr: 110, Length: 10}))
}

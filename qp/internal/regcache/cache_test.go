package regcache

import (
	"log/slog"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/qp/fake"
	"github.com/ibex-rdma/ibex/qp/internal/memlock"
	"github.com/ibex-rdma/ibex/verbs"
)

const (
	unit  = 64 << 10
	read  = verbs.AccessRemoteRead
	write = verbs.AccessLocalWrite | verbs.AccessRemoteWrite
)

type rig struct {
	*Cache

	t      *testing.T
	fabric *fake.Fabric
	host   *fake.Host
}

func newRig(t *testing.T, limit, memlockLimit int) *rig {
	r := &rig{t: t, fabric: fake.NewFabric(t)}
	r.host = r.fabric.Host(r.fabric.RoCE()).LimitMemlock(memlockLimit)
	device, err := r.host.Open("mlx5_0")
	require.NoError(t, err)
	pd, err := device.AllocPD()
	require.NoError(t, err)
	r.Cache = New(Config{PD: pd, Budget: r.host.Memlock(), Limit: limit, Lock: new(sync.Mutex), Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() {
		r.Close()
		assert.Zero(t, r.host.Pinned())
		assert.Equal(t, memlockLimit, r.Budget.Free())
	})
	return r
}

// use reports whether buf was already registered.
func (r *rig) use(buf []byte, access verbs.Access) (hit bool) {
	r.t.Helper()
	r.Lock.Lock()
	defer r.Lock.Unlock()
	before := r.fabric.Stats().Registrations
	e := r.Acquire(buf, access)
	require.NotNil(r.t, e)
	require.True(r.t, e.Region.Contains(buf) && e.access&access == access)
	e.Release()
	return r.fabric.Stats().Registrations == before
}

func mapping(t *testing.T, size, protection int) []byte {
	mem, err := unix.Mmap(-1, 0, size, protection, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mem)) })
	return mem
}

var global [unit]byte

// TestHeapObject guards what this package assumes of the runtime.
func TestHeapObject(t *testing.T) {
	for _, size := range []int{40 << 10, 1 << 20, 100 << 20} {
		whole := make([]byte, size)
		got, ok := heapObject(whole[5000:5010:5010])
		require.True(t, ok)
		assert.Equal(t, object{address(whole), size}, got)
	}
	for _, buf := range [][]byte{global[:], mapping(t, unit, unix.PROT_READ), unsafe.Slice(unsafe.StringData("literal"), 7)} {
		_, ok := heapObject(buf)
		assert.False(t, ok)
	}
}

func TestHits(t *testing.T) {
	r := newRig(t, 64*unit, memlock.Unlimited)
	pool := make([]byte, 32*unit)
	for _, want := range []bool{false, true} {
		for i := range 32 {
			assert.Equal(t, want, r.use(pool[i*unit:][:unit], read), "neighbour %d", i)
		}
	}
	assert.True(t, r.use(pool[10:20], read), "a part")
	assert.False(t, r.use(pool[:unit], write), "more access")
	assert.True(t, r.use(pool[:unit], read), "the access it had")
	assert.False(t, r.use(pool[unit/2:][:unit], read), "across two entries")
	assert.True(t, r.use(pool[unit:][:unit], read), "what that replaced")
	assert.Zero(t, testing.AllocsPerRun(100, func() { r.Acquire(pool[:unit], read).Release() }))
}

func TestForeignMemoryIsNeverCached(t *testing.T) {
	r := newRig(t, 64*unit, memlock.Unlimited)
	mem := mapping(t, unit, unix.PROT_READ|unix.PROT_WRITE)
	r.use(mem, read)
	assert.False(t, r.use(mem, read))
	assert.Zero(t, r.host.Pinned())
	assert.Nil(t, r.Acquire(mapping(t, unit, unix.PROT_READ), read))
}

func TestAdoptedMemoryIsRegisteredOnce(t *testing.T) {
	r := newRig(t, unit, 8*unit)
	mem := mapping(t, 4*unit, unix.PROT_READ|unix.PROT_WRITE)
	r.Adopt(mem)
	assert.False(t, r.use(mem[:10], read))
	assert.True(t, r.use(mem[unit:], write))
	e := r.Acquire(mem, read)
	r.Forget(mem)
	assert.False(t, r.use(mem[:10], read))
	assert.Equal(t, len(mem), r.host.Pinned())
	e.Release()
	assert.Zero(t, r.host.Pinned())

	tooLarge := mapping(t, 16*unit, unix.PROT_READ|unix.PROT_WRITE)
	r.Adopt(tooLarge)
	assert.False(t, r.use(tooLarge[:unit], read), "a part is registered on its own")
}

func TestEvictsTheLeastRecentlyUsed(t *testing.T) {
	for name, r := range map[string]*rig{"limit": newRig(t, 3*unit, memlock.Unlimited), "memlock": newRig(t, 64*unit, 4*unit)} {
		pool := alignedSlices(4)
		for _, i := range []int{0, 1, 2, 0, 3} {
			r.use(pool[i], read)
		}
		assert.Equal(t, 3*unit, r.host.Pinned(), name)
		assert.True(t, r.use(pool[0], read), name)
		assert.False(t, r.use(pool[1], read), name)
	}
}

// alignedSlices returns slices of one object that each start on a page.
func alignedSlices(count int) (pool [][]byte) {
	whole := make([]byte, (count+1)*unit)
	whole = whole[unit-address(whole)%unit:]
	for i := range count {
		pool = append(pool, whole[i*unit:][:unit])
	}
	return pool
}

func TestWhatCannotFitEvictsNothing(t *testing.T) {
	r := newRig(t, 64*unit, 4*unit)
	small := make([]byte, unit)
	r.use(small, read)
	assert.Nil(t, r.Acquire(make([]byte, 4*unit), read))
	assert.True(t, r.use(small, read))
}

// sendSliver uses a little of a large object, drops it, and returns a way to see it go.
func (r *rig) sendSliver() weak.Pointer[byte] {
	large := make([]byte, 16*unit)
	r.use(large[:100:100], read)
	return weak.Make(&large[0])
}

func TestSliversKeepFewObjectsAlive(t *testing.T) {
	r := newRig(t, 8*unit, memlock.Unlimited)
	var objects []weak.Pointer[byte]
	for range 3 * workingSet {
		objects = append(objects, r.sendSliver())
	}
	runtime.GC()
	runtime.GC()
	for i, object := range objects {
		assert.Equal(t, i >= len(objects)-workingSet, object.Value() != nil, "object %d", i)
	}
}

func TestUnusedEntriesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64*unit, memlock.Unlimited)
		busy, idle := make([]byte, unit), make([]byte, unit)
		r.use(busy, read)
		r.use(idle, read)
		for range 5 {
			time.Sleep(sweepPeriod / 2)
			assert.True(t, r.use(busy, read))
		}
		assert.False(t, r.use(idle, read))
		time.Sleep(3 * sweepPeriod)
		r.Lock.Lock()
		defer r.Lock.Unlock()
		assert.Zero(t, r.host.Pinned())
		assert.Nil(t, r.sweeper)
	})
}

func TestEntriesInUseSurviveAnything(t *testing.T) {
	r := newRig(t, 6*unit, memlock.Unlimited)
	random := rand.New(rand.NewPCG(3, 3))
	pools := [][]byte{make([]byte, 8*unit), make([]byte, 8*unit), mapping(t, 8*unit, unix.PROT_READ|unix.PROT_WRITE)}
	var held []*Entry
	for range 2000 {
		buf := pools[random.IntN(len(pools))][random.IntN(6*unit):][:1+random.IntN(2*unit)]
		access := []verbs.Access{read, write}[random.IntN(2)]
		e := r.Acquire(buf, access)
		require.True(t, e.Region.Contains(buf) && e.access&access == access)
		for held = append(held, e); len(held) > random.IntN(12); held = held[1:] {
			require.NotNil(t, held[0].mr)
			held[0].Release()
		}
		if len(held) == 0 {
			require.LessOrEqual(t, r.host.Pinned(), r.Limit)
		}
	}
	r.Close()
	for _, e := range held {
		e.Release()
	}
}

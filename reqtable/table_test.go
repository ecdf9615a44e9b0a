package reqtable

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func makeHandle(index, generation uint32) Handle { return Handle(generation)<<32 | Handle(index) }

func TestStaleHandleMissesTheNextOccupant(t *testing.T) {
	var table Table[int]
	old, first := table.Acquire()
	require.True(t, table.Release(old))
	fresh, second := table.Acquire()

	require.Same(t, first, second, "the slot should be reused")
	assert.Nil(t, table.Lookup(old))
	assert.False(t, table.Release(old))
	assert.Same(t, second, table.Lookup(fresh))
}

func TestForgedHandlesFindNothing(t *testing.T) {
	var table Table[int]
	assert.Nil(t, table.Lookup(makeHandle(0, 1)))
	live, _ := table.Acquire()
	for _, h := range []Handle{0, makeHandle(1, 0), makeHandle(1, 1), live + 1<<32, makeHandle(chunkSize, 1), math.MaxUint64} {
		assert.Nil(t, table.Lookup(h), "%#x", h)
		assert.False(t, table.Release(h), "%#x", h)
	}
}

func TestGrowthMovesNothing(t *testing.T) {
	var table Table[int]
	values := map[Handle]*int{}
	for i := range 20 * chunkSize {
		h, v := table.Acquire()
		*v, values[h] = i, v
	}
	require.Len(t, values, 20*chunkSize)
	for h, v := range values {
		require.Same(t, v, table.Lookup(h))
		if *v%2 == 1 {
			table.Release(h)
		}
	}
	next := 0
	for v := range table.All() {
		require.Equal(t, next, *v)
		next += 2
	}
	assert.Equal(t, 20*chunkSize, next)
}

func TestSlotIsRetiredBeforeItsGenerationWraps(t *testing.T) {
	var table Table[int]
	earliest, _ := table.Acquire()
	table.Release(earliest)
	table.free.handle.Store(uint64(makeHandle(0, math.MaxUint32-1)) ^ vacant)

	last, _ := table.Acquire()
	require.Equal(t, makeHandle(0, math.MaxUint32), last)
	require.True(t, table.Release(last))
	for range 3 {
		h, _ := table.Acquire()
		assert.NotZero(t, uint32(h))
		assert.Nil(t, table.Lookup(earliest))
		assert.Nil(t, table.Lookup(last))
		table.Release(h)
	}
}

func TestFullTableRefuses(t *testing.T) {
	var table Table[struct{}]
	var h Handle
	for range chunkSize {
		h, _ = table.Acquire()
	}
	full := slices.Repeat(*table.chunks.Load(), Capacity/chunkSize)
	table.chunks.Store(&full)
	_, v := table.Acquire()
	assert.Nil(t, v)
	table.Release(h)
	_, v = table.Acquire()
	assert.NotNil(t, v)
}

type action struct {
	verb   string
	handle Handle
}

type life uint8

const (
	unborn life = iota
	alive
	dead
)

// lifeModel says that each handle is issued once, and is found from then until
// its one release.
var lifeModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byHandle := map[Handle][]porcupine.Operation{}
		for _, op := range history {
			h := op.Input.(action).handle
			byHandle[h] = append(byHandle[h], op)
		}
		for _, part := range byHandle {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() any { return unborn },
	Step: func(state, input, found any) (bool, any) {
		switch input.(action).verb {
		case "acquire":
			return state == unborn, alive
		case "release":
			if state == alive {
				return found == true, dead
			}
		}
		return found == (state == alive), state
	},
}

func TestHistoriesAreLinearizable(t *testing.T) {
	const clients, steps = 6, 1500
	var (
		table   Table[int]
		owner   sync.Mutex
		clock   atomic.Int64
		recent  [8]atomic.Uint64
		history [clients * steps]porcupine.Operation
		wg      sync.WaitGroup
	)
	for client := range clients {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for step := range steps {
				shared := &recent[random.IntN(len(recent))]
				a, found := action{"lookup", Handle(shared.Load())}, true
				call := clock.Add(1)
				switch random.IntN(5) {
				case 0:
					owner.Lock()
					a.verb = "acquire"
					a.handle, _ = table.Acquire()
					owner.Unlock()
					shared.Store(uint64(a.handle))
				case 1:
					owner.Lock()
					a.verb, found = "release", table.Release(a.handle)
					owner.Unlock()
				case 2: // the slot's next handle, which may be issued at any moment
					a.handle += 1 << 32
					fallthrough
				default:
					found = table.Lookup(a.handle) != nil
				}
				history[client*steps+step] = porcupine.Operation{ClientId: client, Input: a, Call: call, Output: found, Return: clock.Add(1)}
			}
		})
	}
	wg.Wait()
	assert.True(t, porcupine.CheckOperations(lifeModel, history[:]))
}

func BenchmarkReuse(b *testing.B) {
	var table Table[int]
	for b.Loop() {
		h, _ := table.Acquire()
		table.Lookup(h)
		table.Release(h)
	}
}

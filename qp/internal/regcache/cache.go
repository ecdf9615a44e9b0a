// Package regcache registers callers' buffers, and keeps registrations for
// reuse where that is safe.
//
// A registration names physical pages. If the memory behind an address is freed
// and allocated again, an old registration moves the old pages' bytes and
// reports success. So a registration outlives its use only if the memory cannot
// be freed meanwhile: a Go object, which the entry's slice keeps alive, or
// adopted memory, whose owner says when it goes. Anything else is registered
// for one operation.
package regcache

import (
	"container/list"
	"errors"
	"log/slog"
	"slices"
	"sort"
	"sync"
	"syscall"
	"time"

	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/qp/internal/memlock"
	"github.com/ibex-rdma/ibex/verbs"
)

const (
	// maxEntries bounds the adapter's keys and the cost of inserting in the index.
	maxEntries = 4096
	// workingSet is how many objects stay cached whatever their size, so that a
	// program that sends from a few huge arrays still hits.
	workingSet = 4
	// sweepPeriod is how long an unused entry lasts: between one and two periods.
	sweepPeriod = 10 * time.Second

	adoptedAccess = verbs.AccessLocalWrite | verbs.AccessRemoteRead | verbs.AccessRemoteWrite
)

// Config is what a Cache needs.
type Config struct {
	PD     adapter.PD
	Budget *memlock.Budget
	// Limit caps the bytes cached, and also the size of the objects kept alive.
	Limit int
	// Lock is held by every caller of the cache and its entries. The sweep takes it.
	Lock   sync.Locker
	Logger *slog.Logger
}

// Cache holds the registrations of one protection domain.
type Cache struct {
	Config

	index   []*Entry            // cached and adopted entries: disjoint, by address
	recency list.List           // cached entries, the least recently used first
	loose   map[*Entry]struct{} // entries that end with their last use

	bytes    int            // pinned by cached entries
	objects  map[object]int // cached entries in each object
	retained int            // the size of those objects

	sweeper *time.Timer // nil while nothing is cached
}

// Entry is a registration.
type Entry struct {
	Region verbs.Region

	cache  *Cache
	buf    []byte
	access verbs.Access
	mr     adapter.MR // nil once deregistered, and until adopted memory is used
	users  int

	adopted bool
	place   *list.Element // in recency, or nil if the entry is not cached
	object  object
	touched bool // since the last sweep
}

// New returns an empty cache.
func New(config Config) *Cache {
	return &Cache{Config: config, loose: map[*Entry]struct{}{}, objects: map[object]int{}}
}

// Acquire returns a registration that covers buf with at least the given
// access, or nil if there can be none.
func (c *Cache) Acquire(buf []byte, access verbs.Access) *Entry {
	if len(buf) == 0 {
		return nil
	}
	e := c.lookup(buf, access)
	if e == nil {
		e = c.create(buf, access)
	}
	if e == nil {
		return nil
	}
	e.users++
	if e.place != nil {
		e.touched = true
		c.recency.MoveToBack(e.place)
		c.trim()
	}
	return e
}

// Release ends one use of the entry.
func (e *Entry) Release() {
	e.users--
	switch {
	case e.place != nil:
		e.cache.trim()
	case !e.adopted && e.users == 0:
		e.cache.deregister(e)
	}
}

// first returns the position of the first entry that ends after buf begins.
func (c *Cache) first(buf []byte) int {
	return sort.Search(len(c.index), func(i int) bool { return end(c.index[i].buf) > address(buf) })
}

// overlapping returns a copy of the entries that share a byte with buf.
func (c *Cache) overlapping(buf []byte) []*Entry {
	rest := c.index[c.first(buf):]
	return slices.Clone(rest[:sort.Search(len(rest), func(i int) bool { return address(rest[i].buf) >= end(buf) })])
}

func (c *Cache) lookup(buf []byte, access verbs.Access) *Entry {
	i := c.first(buf)
	if i == len(c.index) {
		return nil
	}
	e := c.index[i]
	covers := address(e.buf) <= address(buf) && end(buf) <= end(e.buf) && access&^e.access == 0
	if covers && (e.mr != nil || c.register(e)) {
		return e
	}
	return nil
}

func (c *Cache) create(buf []byte, access verbs.Access) *Entry {
	e := &Entry{cache: c, buf: buf, access: access}
	object, cacheable := heapObject(buf)
	if cacheable = cacheable && memlock.Cost(buf) <= c.Limit; cacheable {
		c.absorb(e)
	}
	if !c.register(e) {
		return nil
	}
	if !cacheable {
		c.loose[e] = struct{}{}
		return e
	}
	c.insert(e)
	e.place, e.object = c.recency.PushBack(e), object
	c.bytes += memlock.Cost(e.buf)
	if c.objects[object]++; c.objects[object] == 1 {
		c.retained += object.size
	}
	if c.sweeper == nil {
		c.sweeper = time.AfterFunc(sweepPeriod, c.sweep)
	}
	return e
}

// absorb makes e replace the entries that it overlaps, which are necessarily in
// the same object. It takes on their access, and their range unless that would
// more than double its own, so that buffers used in turn do not evict each other.
func (c *Cache) absorb(e *Entry) {
	most := 2 * len(e.buf)
	for _, old := range c.overlapping(e.buf) {
		e.access |= old.access
		if both := union(e.buf, old.buf); len(both) <= most && memlock.Cost(both) <= c.Limit {
			e.buf = both
		}
		c.remove(old)
	}
}

func (c *Cache) insert(e *Entry) { c.index = slices.Insert(c.index, c.first(e.buf), e) }

// remove takes e out of the index. Its users keep it registered.
func (c *Cache) remove(e *Entry) {
	i := c.first(e.buf)
	c.index = slices.Delete(c.index, i, i+1)
	if e.place != nil {
		c.recency.Remove(e.place)
		c.bytes -= memlock.Cost(e.buf)
		if c.objects[e.object]--; c.objects[e.object] == 0 {
			delete(c.objects, e.object)
			c.retained -= e.object.size
		}
	}
	e.place, e.adopted = nil, false
	if e.users > 0 {
		c.loose[e] = struct{}{}
	} else {
		c.deregister(e)
	}
}

// register evicts what it must to make room, unless no eviction could.
func (c *Cache) register(e *Entry) bool {
	cost := memlock.Cost(e.buf)
	if cost > c.Budget.Spare() {
		return false
	}
	for !c.Budget.TakeSpare(cost) {
		if !c.evict() {
			return false
		}
	}
	mr, err := c.PD.RegisterMemory(e.buf, e.access)
	if errors.Is(err, syscall.ENOMEM) && c.Flush() { // other libraries pin memory too
		mr, err = c.PD.RegisterMemory(e.buf, e.access)
	}
	if err != nil {
		c.Budget.Give(cost)
		c.Logger.Debug("a buffer will be copied, since it cannot be registered", "error", err)
		return false
	}
	e.mr, e.Region = mr, mr.Region()
	return true
}

func (c *Cache) deregister(e *Entry) {
	if e.mr == nil {
		return
	}
	if err := e.mr.Close(); err != nil {
		c.Logger.Warn("a buffer stays registered", "error", err)
	}
	c.Budget.Give(memlock.Cost(e.buf))
	delete(c.loose, e)
	e.mr, e.buf = nil, nil
}

// evict removes the least recently used entry that is idle, if there is one.
func (c *Cache) evict() bool {
	for place := c.recency.Front(); place != nil; place = place.Next() {
		if e := place.Value.(*Entry); e.users == 0 {
			c.remove(e)
			return true
		}
	}
	return false
}

func (c *Cache) overfull() bool {
	return c.bytes > c.Limit || c.recency.Len() > maxEntries || c.retained > c.Limit && len(c.objects) > workingSet
}

func (c *Cache) trim() {
	for c.overfull() {
		if !c.evict() {
			return
		}
	}
}

// Flush evicts every idle entry, and reports whether there was one.
func (c *Cache) Flush() (evicted bool) {
	for c.evict() {
		evicted = true
	}
	return evicted
}

// sweep lets go of objects that the program no longer sends, and may have dropped.
func (c *Cache) sweep() {
	c.Lock.Lock()
	defer c.Lock.Unlock()
	for _, e := range slices.Clone(c.index) {
		if e.place != nil && !e.touched && e.users == 0 {
			c.remove(e)
		}
		e.touched = false
	}
	if c.recency.Len() > 0 {
		c.sweeper.Reset(sweepPeriod)
	} else {
		c.sweeper = nil
	}
}

// Adopt says that mem, which is not on Go's heap, stays mapped until Forget. It
// is registered whole when it is first used.
func (c *Cache) Adopt(mem []byte) {
	if len(mem) > 0 {
		c.Forget(mem)
		c.insert(&Entry{cache: c, buf: mem, access: adoptedAccess, adopted: true})
	}
}

// Forget undoes Adopt.
func (c *Cache) Forget(mem []byte) {
	for _, e := range c.overlapping(mem) {
		c.remove(e)
	}
}

// Close deregisters everything, in use or not, so the domain's queue pairs must
// be gone. Entries may still be released.
func (c *Cache) Close() {
	for len(c.index) > 0 {
		c.remove(c.index[len(c.index)-1])
	}
	for e := range c.loose {
		c.deregister(e)
	}
	if c.sweeper != nil {
		c.sweeper.Stop()
	}
}

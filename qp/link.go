package qp

import (
	"errors"
	"slices"
	"sync"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/link"
)

// rcLink is the [link.Link] and [link.Exposer].
type rcLink struct {
	settings

	host     link.Host
	ports    portTable
	watchers sync.WaitGroup // the domains' event readers, and lanes being activated

	domains []*domain
	hubs    []*hub // of all domains
	adopted []*link.Memory

	due     fifo.Queue[*conn] // connections with work for the end of a Poll
	refused []*conn           // connections whose Reserve has returned nil since the last Arm
	polling bool

	warnedOfExposure bool
}

// Open returns the rc link if the host has a usable port. It pins no memory
// and keeps no device open until the first Connect or Expose.
func Open(host link.Host, config Config) (link.Link, error) {
	s, err := config.settle()
	if err == nil {
		s.System.Memlock() // raises a low soft limit, which libibverbs would warn of
		_, err = survey(&s)
	}
	if err != nil {
		return nil, err
	}
	return &rcLink{settings: s, host: host}, nil
}

func (l *rcLink) Name() string { return "rc" }

func (l *rcLink) Poll() (busy bool) {
	l.polling = true
	for _, h := range l.hubs {
		busy = h.poll() || busy
	}
	for l.due.Len() > 0 {
		c := l.due.Pop()
		c.scheduled, busy = false, true
		c.serve()
	}
	l.polling = false
	return busy
}

// schedule has c served at the end of this Poll, or of the next.
func (l *rcLink) schedule(c *conn) {
	if c.scheduled {
		return
	}
	c.scheduled = true
	l.due.Push(c)
	if !l.polling {
		l.host.Wake()
	}
}

func (l *rcLink) Arm() bool {
	for _, h := range l.hubs {
		if !h.arm() {
			return false
		}
	}
	room := false
	l.refused = slices.DeleteFunc(l.refused, func(c *conn) bool {
		if c.wantsRoom && c.hasRoom() {
			c.wantsRoom, room = false, true
		}
		c.listed = c.wantsRoom && c.phase == open
		return !c.listed
	})
	return !room && l.due.Len() == 0
}

func (l *rcLink) Adopt(m *link.Memory) {
	l.adopted = append(l.adopted, m)
	for _, d := range l.domains {
		d.cache.Adopt(m.Bytes)
	}
}

func (l *rcLink) Forget(m *link.Memory) {
	l.adopted = slices.DeleteFunc(l.adopted, func(other *link.Memory) bool { return other == m })
	for _, d := range l.domains {
		d.cache.Forget(m.Bytes)
	}
}

// Close destroys the queue pairs undrained, since their receive queues go too.
func (l *rcLink) Close() error {
	var err error
	l.host.Lock()
	for _, h := range slices.Clone(l.hubs) {
		for c := range h.conns() {
			err = errors.Join(err, c.destroy())
		}
	}
	for _, d := range slices.Clone(l.domains) { // kept by an exposure that would not close
		d.exposed = 0
		err = errors.Join(err, d.closeIfUnused())
	}
	l.host.Unlock()
	l.watchers.Wait()
	return err
}

// locked is for the code that runs without the engine's lock.
func (l *rcLink) locked(f func()) {
	l.host.Lock()
	defer l.host.Unlock()
	f()
}

// domainOn returns the named device's domain, which it opens if need be.
func (l *rcLink) domainOn(device string) (*domain, error) {
	if i := slices.IndexFunc(l.domains, func(d *domain) bool { return d.name == device && !d.dead }); i >= 0 {
		return l.domains[i], nil
	}
	d, err := openDomain(l, device)
	if err == nil {
		l.domains = append(l.domains, d)
	}
	return d, err
}

// admit gives a new connection a seat in a hub on the named device.
func (l *rcLink) admit(device string) (*conn, error) {
	d, err := l.domainOn(device)
	if err != nil {
		return nil, err
	}
	for _, h := range l.hubs {
		if h.domain == d && h.broken == nil && h.guests < len(h.seats) {
			return h.seat(), nil
		}
	}
	h, err := openHub(d)
	if err != nil {
		return nil, errors.Join(err, d.closeIfUnused())
	}
	l.hubs = append(l.hubs, h)
	d.hubs++
	l.host.Wake() // the engine may be asleep with this queue unarmed
	return h.seat(), nil
}

// charge takes locked memory that a connection needs, if need be from the caches.
func (l *rcLink) charge(bytes int) error {
	budget := l.System.Memlock()
	if budget.Take(bytes) == nil {
		return nil
	}
	l.flushCaches()
	return budget.Take(bytes)
}

// flushCaches reports whether it freed any locked memory.
func (l *rcLink) flushCaches() (freed bool) {
	for _, d := range l.domains {
		freed = d.cache.Flush() || freed
	}
	return freed
}

// warnOfLeak logs a failure to release resources, where no caller could act on it.
func (l *rcLink) warnOfLeak(path string, err error) {
	if err != nil {
		l.Logger.Warn("RDMA resources were not released", "path", path, "error", err)
	}
}

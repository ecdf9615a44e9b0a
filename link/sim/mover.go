package sim

import (
	"errors"
	"unsafe"

	"github.com/ibex-rdma/ibex/link"
)

var errAccess = errors.New("simulated remote access error")

// mover is a conn that also moves memory, a piece at a time.
type mover struct{ *conn }

type region struct {
	conn      *conn
	buf       []byte
	role      link.Role
	id        uint32
	reachable bool
	transfers int // of our own, under way
	released  bool
}

func (m mover) Prepare(buf []byte, role link.Role) link.Region {
	defer m.use()()
	w := m.node.world
	if w.rand.Float64() < w.cfg.Refusals {
		return nil
	}
	r := &region{conn: m.conn, buf: buf, role: role, id: uint32(len(m.regions))}
	r.reachable = role == link.Source && w.cfg.SourceKeys || role == link.Target && w.cfg.TargetKeys
	m.regions = append(m.regions, r)
	m.node.regions++
	return r
}

func (r *region) Key() (link.Key, bool) {
	defer r.conn.node.enter()()
	return link.Key{ID: r.id}, r.reachable
}

func (r *region) Release() {
	n := r.conn.node
	defer n.enter()()
	n.require(!r.released, "released a region twice")
	n.require(r.transfers == 0 || r.conn.closed, "released a region during a transfer")
	r.released = true
	n.regions--
}

func (r *region) holds(part []byte) bool {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(r.buf)))
	return len(part) > 0 && len(part) <= len(r.buf) && offset <= uintptr(len(r.buf)-len(part))
}

func (m mover) Read(local link.Region, part []byte, from link.Key, t link.Token) {
	m.begin(&transfer{local.(*region), part, from, t}, link.Target)
}

func (m mover) Write(local link.Region, part []byte, to link.Key, t link.Token) {
	m.begin(&transfer{local.(*region), part, to, t}, link.Source)
}

// transfer is what is left of a read or a write.
type transfer struct {
	local *region
	part  []byte
	key   link.Key
	token link.Token
}

func (m mover) begin(t *transfer, role link.Role) {
	defer m.use()()
	r := t.local
	m.node.require(r.conn == m.conn && r.role == role && !r.released && r.holds(t.part), "began a transfer outside its region")
	r.transfers++
	t.schedule()
}

func (t *transfer) schedule() {
	c := t.local.conn
	w := c.node.world
	w.after(w.upTo(w.cfg.PieceDelay), t.step, c.node, c.far.node)
}

func (t *transfer) step() {
	c := t.local.conn
	if c.closed || c.failed {
		return
	}
	remote := t.remote()
	if remote == nil {
		c.fail(errAccess)
		return
	}
	n := 1 + c.node.world.rand.IntN(len(t.part))
	if n > len(t.part)*2/3 {
		n = len(t.part)
	}
	if t.local.role == link.Target {
		copy(t.part[:n], remote)
	} else {
		copy(remote, t.part[:n])
	}
	t.key.Addr += uint64(n)
	if t.part = t.part[n:]; len(t.part) > 0 {
		t.schedule()
		return
	}
	c.post(func() {
		t.local.transfers--
		c.unlocked(func() { c.sink.Moved(t.token) })
	})
}

// remote returns the peer's memory at the key, or nil if an adapter would refuse it.
func (t *transfer) remote() []byte {
	far := t.local.conn.far
	if far.closed || far.node.dead || int(t.key.ID) >= len(far.regions) {
		return nil
	}
	r := far.regions[t.key.ID]
	far.node.require(!r.released, "released a region that its peer was still using")
	size := uint64(len(r.buf))
	if r.released || !r.reachable || r.role == t.local.role || t.key.Addr > size || uint64(len(t.part)) > size-t.key.Addr {
		return nil
	}
	return r.buf[t.key.Addr:]
}

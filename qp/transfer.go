package qp

import (
	"errors"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/qp/internal/regcache"
	"github.com/ibex-rdma/ibex/verbs"
)

// piecesAhead is how many full pieces a frame can find in front of it. Two keep
// the wire busy while one completes.
const piecesAhead = 2

// mover feeds a connection's transfers to its send queue, a piece at a time.
type mover struct {
	transfers fifo.Queue[transfer]
	piece     int // at most the max_msg_sz of both ports
	readDepth int // further reads would hold up the frames behind them

	// What is in the send queue.
	pieces, reads, bytes int
}

// transfer is what remains to be posted of a Read or Write.
type transfer struct {
	kind   kind
	local  verbs.Region
	part   []byte
	remote verbs.RemoteAddr
	token  link.Token
}

// region is the [link.Region].
type region struct {
	domain *domain
	entry  *regcache.Entry
	key    link.Key
}

var (
	roleAccess = [...]verbs.Access{
		link.Source: verbs.AccessRemoteRead,
		link.Target: verbs.AccessLocalWrite | verbs.AccessRemoteWrite,
	}
	errForeignRegion = errors.New("a transfer names a region that was prepared for another device")
)

func (c *conn) Prepare(buf []byte, role link.Role) link.Region {
	if c.phase != open {
		return nil
	}
	d := c.hub.domain
	entry := d.cache.Acquire(buf, roleAccess[role])
	if entry == nil {
		return nil
	}
	var r *region
	if last := len(d.regions) - 1; last >= 0 {
		r, d.regions = d.regions[last], d.regions[:last]
	} else {
		r = &region{domain: d}
	}
	remote, _ := entry.Region.Remote(buf) // the entry covers buf
	r.entry, r.key = entry, link.Key{Addr: remote.Addr, ID: uint32(remote.RKey)}
	return r
}

func (r *region) Key() (link.Key, bool) { return r.key, true }

func (r *region) Release() {
	r.entry.Release()
	r.entry, r.domain.regions = nil, append(r.domain.regions, r)
}

func (c *conn) Read(local link.Region, part []byte, from link.Key, t link.Token) {
	c.transfer(kindRead, local.(*region), part, from, t)
}

func (c *conn) Write(local link.Region, part []byte, to link.Key, t link.Token) {
	c.transfer(kindWrite, local.(*region), part, to, t)
}

func (c *conn) transfer(k kind, local *region, part []byte, key link.Key, t link.Token) {
	switch {
	case c.phase != open:
	case local.domain != c.hub.domain:
		c.fail(errForeignRegion)
	default:
		c.transfers.Push(transfer{k, local.entry.Region, part, verbs.RemoteAddr{Addr: key.Addr, RKey: verbs.RKey(key.ID)}, t})
		c.pump()
	}
}

// pump posts as many pieces as may be outstanding.
func (c *conn) pump() {
	var err error
	for err == nil && c.transfers.Len() > 0 && c.fits(c.transfers.At(0)) {
		err = c.addPiece(c.transfers.At(0))
	}
	if len(c.chain) > 0 {
		c.post()
	}
	if err != nil {
		c.fail(err)
	}
}

func (c *conn) fits(t *transfer) bool {
	return c.pieces < c.hub.pieces && c.bytes+min(len(t.part), c.piece) <= piecesAhead*c.piece &&
		(t.kind != kindRead || c.reads < c.readDepth)
}

func (c *conn) addPiece(t *transfer) error {
	size := min(len(t.part), c.piece)
	sge, err := t.local.SGE(t.part[:size])
	if err != nil {
		return err
	}
	r, opcode := request{kind: t.kind, bytes: size, last: size == len(t.part), token: t.token}, verbs.OpWrite
	if t.kind == kindRead {
		opcode = verbs.OpRead
	}
	wr := c.add(r, opcode)
	wr.SGE, wr.Remote = sge, t.remote
	c.count(r, +1)
	if t.part, t.remote = t.part[size:], t.remote.Add(size); r.last {
		c.transfers.Pop()
	}
	return nil
}

// count books a piece into the send queue, or with a sign of -1 out of it.
func (m *mover) count(r request, sign int) {
	m.pieces += sign
	m.bytes += sign * r.bytes
	if r.kind == kindRead {
		m.reads += sign
	}
}

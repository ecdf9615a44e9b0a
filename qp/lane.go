package qp

import (
	"sync"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/qp/internal/regcache"
	"github.com/ibex-rdma/ibex/verbs"
)

// bounceSize is the largest access that is copied through a buffer of the
// link's. Registering each small block would cost more, and churn the cache.
const bounceSize = 8 << 10

// lane is a connection's second queue pair, for accesses to exposed memory. A
// stale key puts it in the error state at both ends, so it carries nothing else.
// It takes no receives, and can therefore be destroyed without a drain.
type lane struct {
	conn  *conn
	route route
	peer  domainID
	// peerScratch is read to confirm writes.
	peerScratch verbs.RemoteAddr

	// qpMu lets a mending lane's goroutine use qp without the engine's lock.
	// Changing qp takes both.
	qpMu sync.Mutex
	qp   adapter.QP

	requests fifo.Queue[access] // mirrors the send queue, as sendQueue does
	oldest   uint16             // runs on across queue pairs, so an old one's completions fit nothing
	chain    []verbs.SendWR
	bytes    int // of requests

	mending
}

// access is a work request on a lane. One with no entry only confirms writes.
type access struct {
	entry  *regcache.Entry
	buf    []byte
	bounce []byte
	read   bool
}

// create makes the queue pair.
func (l *lane) create() (adapter.QP, error) {
	h := l.conn.hub
	qp, err := h.domain.pd.CreateQP(h.cq, nil, verbs.QPCaps{MaxSendWR: h.accesses, MaxRecvWR: 1})
	if err != nil {
		return nil, err
	}
	return qp, qp.ToInit(l.conn.initAttr(l.route))
}

func (l *lane) setQP(qp adapter.QP) (old adapter.QP) {
	l.qpMu.Lock()
	defer l.qpMu.Unlock()
	old, l.qp = l.qp, qp
	return old
}

// stop destroys the queue pair, and returns how many accesses that ended.
func (l *lane) stop() (ended int) {
	if qp := l.setQP(nil); qp != nil {
		_ = qp.ToError() // it fails on a dead device, where Close is still right
		l.conn.link.warnOfLeak(l.conn.traits.Path, qp.Close())
	}
	l.chain = l.chain[:0]
	for l.requests.Len() > 0 {
		if l.retire(false) {
			ended++
		}
	}
	return ended
}

func (c *conn) Access(kind link.Access, buf []byte, grant link.Grant, offset int) (int, bool) {
	l, d := &c.lane, c.hub.domain
	remote, found := locate(grant, l.peer)
	buf = buf[:min(len(buf), c.piece)]
	switch {
	case !found || l.state == laneRetired:
		return 0, false
	case c.phase != open || l.state != laneUp:
		return 0, true
	case l.requests.Len()+2 > c.hub.accesses || l.bytes+len(buf) > piecesAhead*c.piece: // 2, with the read that confirms
		return 0, true
	}

	a, local := access{buf: buf, read: kind == link.AccessRead}, buf
	var rights verbs.Access
	if a.read {
		rights = verbs.AccessLocalWrite
	}
	if len(buf) <= bounceSize {
		a.bounce = d.takeBounce()
		local, rights = a.bounce, verbs.AccessLocalWrite
	}
	if a.entry = d.cache.Acquire(local, rights); a.entry == nil {
		d.giveBounce(a.bounce)
		return 0, false
	}
	if !a.read {
		copy(a.bounce, buf)
	}
	sge, _ := a.entry.Region.SGE(local[:len(buf)]) // the entry covers it
	l.add(a, sge, remote.Add(offset))
	return len(buf), true
}

// add signals only reads. A write's own completion would show that the peer's
// adapter has it, but not that it has reached memory: a later read does.
func (l *lane) add(a access, local verbs.SGE, remote verbs.RemoteAddr) {
	wr := verbs.SendWR{ID: l.conn.id.with(kindAccess, l.oldest+uint16(l.requests.Len())), Opcode: verbs.OpWrite, SGE: local, Remote: remote}
	if a.read {
		wr.Opcode, wr.Flags = verbs.OpRead, verbs.SendSignaled
	}
	l.chain = append(l.chain, wr)
	l.requests.Push(a)
	l.bytes += len(a.buf)
}

func (c *conn) Post() {
	l := &c.lane
	if len(l.chain) == 0 {
		return
	}
	if l.chain[len(l.chain)-1].Opcode == verbs.OpWrite {
		l.add(access{read: true}, c.hub.domain.scratch.sge.Slice(0, 1), l.peerScratch)
	}
	_, err := l.qp.PostSend(l.chain)
	if l.chain = l.chain[:0]; err != nil {
		l.fail(err)
	}
}

// completed handles a completion, which ends the requests before it too.
func (l *lane) completed(wc *verbs.Completion) {
	ended := int(workID(wc.ID).number()-l.oldest) + 1
	if ended > l.requests.Len() || l.state != laneUp || l.conn.phase != open {
		return
	}
	if wc.Status != verbs.StatusSuccess {
		l.fail(wc.Err())
		return
	}
	for range ended {
		if l.retire(true) {
			l.sink().Accessed(true)
		}
	}
}

func (l *lane) sink() link.AccessSink { return l.conn.sink.(link.AccessSink) }

// retire ends the oldest request, and reports whether it was one of the engine's.
func (l *lane) retire(succeeded bool) bool {
	a := l.requests.Pop()
	l.oldest++
	l.bytes -= len(a.buf)
	if a.entry == nil {
		return false
	}
	if succeeded && a.read {
		copy(a.buf, a.bounce)
	}
	a.entry.Release()
	l.conn.hub.domain.giveBounce(a.bounce)
	return true
}

// takeBounce returns a buffer that the cache registers like any other, so it
// pins nothing before its first use, or for long after its last.
func (d *domain) takeBounce() (bounce []byte) {
	last := len(d.bounces) - 1
	if last < 0 {
		return make([]byte, bounceSize)
	}
	bounce, d.bounces = d.bounces[last], d.bounces[:last]
	return bounce
}

func (d *domain) giveBounce(bounce []byte) {
	if bounce != nil {
		d.bounces = append(d.bounces, bounce)
	}
}

package rndv

// The target's side of remote memory. A peer asks, and the engine answers each
// ask in turn, whatever the program is doing. A Put or an atomic is done as it
// arrives. A Get's bytes go from the region straight into a frame, so all that
// a peer can make us store is maxAsks small entries.

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/reqtable"
)

const (
	wordSize  = 8
	allAccess = link.AccessRead | link.AccessWrite | link.AccessAtomic
)

// Region is memory that peers may reach by its key.
type Region struct {
	engine   *Engine
	key      wire.Key
	buf      []byte
	exposure link.Exposure // nil if only the engine serves it
}

// Expose opens buf to the peers that get its key, until Close or the end of teardown.
func (e *Engine) Expose(buf []byte, access link.Access) (*Region, error) {
	if access == 0 || access&^allAccess != 0 {
		return nil, fmt.Errorf("%w: access %#x; combine AccessRead, AccessWrite and AccessAtomic", ErrInvalid, access)
	}
	var secret [8]byte
	_, _ = rand.Read(secret[:]) // it never fails
	e.lock()
	defer e.unlock()
	if err := e.usable(); err != nil {
		return nil, err
	}
	handle, slot := e.regions.Acquire()
	if slot == nil {
		return nil, fmt.Errorf("ibex: the session has %d regions, which is the limit; close some", reqtable.Capacity)
	}
	id := wire.RegionID{Handle: uint64(handle), Secret: binary.LittleEndian.Uint64(secret[:])}
	r := &Region{engine: e, buf: buf, key: wire.Key{Region: id, Size: len(buf), Access: uint8(access)}}
	*slot = r
	for _, l := range e.links {
		if exposer, ok := l.(link.Exposer); ok && r.exposure == nil {
			r.exposure = exposer.Expose(buf, access)
		}
	}
	if r.exposure != nil {
		r.key.Grant = string(r.exposure.Grant())
	}
	return r, nil
}

// Key returns the region's key.
func (r *Region) Key() wire.Key { return r.key }

// Close revokes all access. It may be called again.
func (r *Region) Close() error {
	r.engine.lock()
	defer r.engine.unlock()
	return r.close()
}

func (r *Region) close() error {
	handle := reqtable.Handle(r.key.Region.Handle)
	slot := r.engine.regions.Lookup(handle)
	if slot == nil {
		return nil
	}
	if r.exposure != nil {
		if err := r.exposure.Close(); err != nil {
			return fmt.Errorf("ibex: the region is still open: %w", err)
		}
	}
	*slot, r.buf, r.exposure = nil, nil, nil
	r.engine.regions.Release(handle)
	return nil
}

// closeRegions follows the last connection, so a peer learns that the session
// has closed and never that a region has.
func (e *Engine) closeRegions() (err error) {
	for slot := range e.regions.All() {
		err = errors.Join(err, (*slot).close())
	}
	return err
}

// reach returns the n bytes that ask names, if a peer may have that access to them.
func (e *Engine) reach(ask *wire.Ask, n uint64, access link.Access) ([]byte, wire.Verdict) {
	slot := e.regions.Lookup(reqtable.Handle(ask.Region.Handle))
	if slot == nil || (*slot).key.Region != ask.Region {
		return nil, wire.NoRegion
	}
	r := *slot
	if size := uint64(len(r.buf)); link.Access(r.key.Access)&access == 0 || ask.Offset > size || n > size-ask.Offset {
		return nil, wire.Denied
	}
	return r.buf[ask.Offset:][:n], wire.Served
}

// answer is what a peer is owed for one ask.
type answer struct {
	kind    wire.Kind
	ask     wire.Ask // a Get's, which is judged only when it has room
	verdict wire.Verdict
	old     [wordSize]byte // what an atomic found
}

func (m *remoteMemory) onAsk(kind wire.Kind, body []byte) error {
	ask, data, err := wire.ParseAsk(body)
	switch {
	case err != nil || kind != wire.Put && len(data) > 0:
		return wire.ErrMalformed
	case kind == wire.Get && ask.Operand > uint64(m.peer.askLimit()):
		return fmt.Errorf("a Get of %d bytes, whose answer fits no frame", ask.Operand)
	case m.owed.Len() == maxAsks:
		return fmt.Errorf("more than %d accesses await their answers", maxAsks)
	case m.peer.mute: // it will never hear the verdict
		return nil
	}
	e, a := m.peer.engine, answer{kind: kind, ask: ask}
	switch kind {
	case wire.Put:
		var target []byte
		target, a.verdict = e.reach(&ask, uint64(len(data)), link.AccessWrite)
		copy(target, data)
	case wire.Add, wire.CompareSwap:
		var old uint64
		old, a.verdict = e.applyAtomic(kind, &ask)
		binary.LittleEndian.PutUint64(a.old[:], old)
	}
	m.owed.Push(a)
	return nil
}

// applyAtomic uses the processor's atomics, so that the program may use them too.
func (e *Engine) applyAtomic(kind wire.Kind, ask *wire.Ask) (old uint64, _ wire.Verdict) {
	target, verdict := e.reach(ask, wordSize, link.AccessAtomic)
	if verdict != wire.Served {
		return 0, verdict
	}
	if uintptr(unsafe.Pointer(&target[0]))%wordSize != 0 {
		return 0, wire.Misaligned
	}
	word := (*uint64)(unsafe.Pointer(&target[0]))
	if kind == wire.Add {
		return atomic.AddUint64(word, ask.Operand) - ask.Operand, wire.Served
	}
	for {
		if old = atomic.LoadUint64(word); old != ask.Compare || atomic.CompareAndSwapUint64(word, old, ask.Operand) {
			return old, wire.Served
		}
	}
}

func (m *remoteMemory) packAnswers() {
	for ; m.owed.Len() > 0; m.owed.Pop() {
		a := m.owed.At(0)
		var body []byte
		switch {
		case a.kind == wire.Get:
			body, a.verdict = m.peer.engine.reach(&a.ask, a.ask.Operand, link.AccessRead)
		case a.kind != wire.Put && a.verdict == wire.Served:
			body = a.old[:]
		}
		record := m.room(wire.Header{Kind: wire.Answer, Word: uint64(a.verdict)}, len(body))
		if record == nil {
			return
		}
		m.peer.carry(record[wire.HeaderSize:], body)
	}
}

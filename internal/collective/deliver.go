package collective

import "iter"

// peersAtOnce bounds the ranks with which one exchanges large blocks at a time.
const peersAtOnce = 16

// deliver runs the collectives in which each block goes from one rank to one
// other: block r of In to rank r, and block r of Out from rank r. Small blocks
// travel with the agreement and the others go directly. Both ends of a block
// know its size, so they choose alike.
func (p *part) deliver() {
	switch p.Name {
	case Gather, Gatherv:
		p.inEdges.only(p.Root, len(p.In), p.Size)
		if p.Rank != p.Root {
			p.outEdges.only(p.Root, 0, p.Size)
		}
	case Scatter, Scatterv:
		p.outEdges.only(p.Root, len(p.Out), p.Size)
		if p.Rank != p.Root {
			p.inEdges.only(p.Root, 0, p.Size)
		}
	}
	if arrived := p.agree(routed, p.pack()); p.err == nil {
		p.unpack(arrived)
	}
	if p.err == nil {
		p.exchangeLarge()
	}
}

// pack returns the small blocks as parcels, and enters all blocks in the balance.
func (p *part) pack() []byte {
	packed := p.outbox[:0]
	for peer := range p.Size {
		in, out := p.inEdges.block(p.In, peer), p.outEdges.block(p.Out, peer)
		p.balance += blockDigest(p.Rank, peer, in) - blockDigest(peer, p.Rank, out)
		if peer != p.Rank && len(in) > 0 && len(in) <= p.Limits.Parcel {
			packed = appendParcel(packed, p.Rank, peer, in)
		}
	}
	p.outbox = packed
	return packed
}

func blockDigest(from, to int, block []byte) uint64 {
	if len(block) == 0 {
		return 0
	}
	return mix(mix(0, from<<32|to), len(block))
}

func (p *part) unpack(arrived []byte) {
	for parcel := range parcels(arrived) {
		from := parcel.from()
		if from >= p.Size || len(parcel.block()) != len(p.outEdges.block(p.Out, from)) {
			p.disagreeOnCounts()
			return
		}
		copy(p.outEdges.block(p.Out, from), parcel.block())
	}
}

// exchangeLarge pairs the ranks off anew in each step, so that all are busy and
// none is swamped. Blocks go in chunks, as the peer may be working in place.
func (p *part) exchangeLarge() {
	for step := range p.Size {
		peer := (step - p.Rank + p.Size) % p.Size
		in, out := p.inEdges.block(p.In, peer), p.outEdges.block(p.Out, peer)
		if peer == p.Rank {
			move(out, in)
		} else {
			p.trade(p.large(in), p.large(out), peer)
		}
		if step%peersAtOnce == peersAtOnce-1 {
			p.awaitAll()
		}
	}
	p.awaitAll()
}

// large returns a block unless it went as a parcel.
func (p *part) large(block []byte) []byte {
	if len(block) <= p.Limits.Parcel {
		return nil
	}
	return block
}

// trade starts to send in and to receive out. In place, each chunk leaves from a
// copy, and must be gone before the next.
func (p *part) trade(in, out []byte, peer int) {
	size, inPlace := p.Limits.Chunk, same(in, out)
	for at := 0; at < max(len(in), len(out)) && p.err == nil; at += size {
		leaving := window(in, at, size)
		if inPlace {
			leaving = append(sized(&p.work, len(leaving))[:0], leaving...)
		}
		p.recv(window(out, at, size), peer)
		if departure := p.send(leaving, peer); inPlace {
			p.await(departure)
		}
	}
}

// parcel is a block behind a label of its source, destination and length.
type parcel []byte

const labelSize = 12

func appendParcel(dst []byte, from, to int, block []byte) []byte {
	for _, field := range [...]int{from, to, len(block)} {
		dst = le.AppendUint32(dst, uint32(field))
	}
	return append(dst, block...)
}

func (p parcel) from() int     { return int(le.Uint32(p)) }
func (p parcel) to() int       { return int(le.Uint32(p[4:])) }
func (p parcel) block() []byte { return p[labelSize:] }

func parcels(packed []byte) iter.Seq[parcel] {
	return func(yield func(parcel) bool) {
		for len(packed) >= labelSize {
			next := window(packed, 0, labelSize+int(le.Uint32(packed[8:])))
			if packed = packed[len(next):]; !yield(next) {
				return
			}
		}
	}
}

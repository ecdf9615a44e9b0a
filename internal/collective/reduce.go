package collective

import (
	"math/bits"
	"slices"
)

// reduce runs Reduce, Allreduce and ReduceScatter. In a small reduction partners
// combine the same operands in the same order; in a large one each element is
// finished on one rank. Either way all ranks get the same bits.
func (p *part) reduce() {
	if len(p.In) <= p.Limits.Vector {
		result := p.agree(combined, p.In)
		if p.err != nil {
			return
		}
		if p.Name == ReduceScatter {
			result = p.inEdges.block(result, p.Rank)
		}
		copy(p.Out, result)
		return
	}
	p.agree(joined, nil)
	switch ordered := p.Op.Name == Ordered; {
	case p.Name == Reduce:
		p.flowUp(p.In, p.Out, p.Root)
	case p.Name == Allreduce && ordered:
		p.flowUp(p.In, p.Out, 0)
		p.flowDown(p.Out, 0)
	case p.Name == Allreduce:
		p.allreduceStripes()
	case ordered:
		for owner := range p.Size {
			p.flowUp(p.inEdges.block(p.In, owner), p.Out, owner)
		}
	default:
		p.scatterStripes()
	}
}

func (p *part) allreduceStripes() {
	size := p.whole(p.Limits.Stripe)
	for at := 0; at < len(p.In) && p.err == nil; at += size {
		in, out := window(p.In, at, size), window(p.Out, at, size)
		p.workEdges.spread(p.elements(in), p.Element.Size, p.Size)
		p.halve(p.workEdges, in, out)
		p.double(p.workEdges, out)
	}
}

// scatterStripes reduces a stripe across all the blocks at a time. It works on a
// copy, since the caller lends no room for partial results.
func (p *part) scatterStripes() {
	size := p.whole(p.Limits.Stripe / p.Size)
	for at := 0; p.err == nil; at += size {
		work := sized(&p.work, min(size*p.Size, len(p.In)))[:0]
		p.workEdges.reset()
		for rank := range p.Size {
			piece := window(p.inEdges.block(p.In, rank), at, size)
			work = append(work, piece...)
			p.workEdges.add(len(piece))
		}
		if len(work) == 0 {
			return
		}
		p.halve(p.workEdges, work, work)
		copy(window(p.Out, at, size), p.workEdges.block(work, p.Rank))
	}
}

// halve leaves the reduction of this rank's block in that block of work. It is
// double run backwards, so it costs the same, and needs a commutative operation.
func (p *part) halve(e edges, in, work []byte) {
	for distance := 1 << (bits.Len(uint(p.Size-1)) - 1); distance > 0; distance /= 2 {
		n := min(distance, p.Size-distance)
		for _, piece := range e.span(in, p.next(distance), n) {
			for chunk := range slices.Chunk(piece, p.whole(p.Limits.Chunk)) {
				p.send(chunk, p.next(distance))
			}
		}
		mine := e.span(in, p.Rank, n)
		for i, dst := range e.span(work, p.Rank, n) {
			p.absorb(dst, mine[i], p.next(-distance))
		}
		// Some blocks sit out the first round, unless the ranks are a power of two.
		idle := e.span(in, p.next(n), distance-n)
		for i, dst := range e.span(work, p.next(n), distance-n) {
			move(dst, idle[i])
		}
		p.awaitAll()
		in = work
	}
}

// absorb sets dst to mine combined with as many bytes from another rank. Those
// come in chunks, each arriving while the one before is combined.
func (p *part) absorb(dst, mine []byte, from int) {
	size := min(p.whole(p.Limits.Chunk), len(dst))
	room := sized(&p.arrivals, 2*size)
	theirs, spare := room[:size], room[size:]
	arrival := p.recv(theirs, from)
	for at := 0; at < len(dst); at += size {
		current := arrival
		spare = spare[:len(window(dst, at+size, size))]
		arrival = p.recv(spare, from)
		if !p.await(current) {
			return
		}
		p.combine(window(dst, at, size), window(mine, at, size), theirs, from)
		theirs, spare = spare, theirs
	}
}

// combine puts the operand of the lower rank first.
func (p *part) combine(dst, mine, theirs []byte, from int) {
	if from < p.Rank {
		mine, theirs = theirs, mine
	}
	p.Op.Combine(dst, mine, theirs)
}

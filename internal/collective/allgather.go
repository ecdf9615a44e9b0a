package collective

func (p *part) allgather() {
	if len(p.Out) <= p.Limits.Vector {
		if all := p.agree(joined, p.In); p.err == nil {
			copy(p.Out, all)
		}
		return
	}
	if p.agree(joined, nil); p.err == nil {
		move(p.outEdges.block(p.Out, p.Rank), p.In)
		p.double(p.outEdges, p.Out)
	}
}

// double fills in the other ranks' blocks of buf. Each round doubles the run of
// blocks that a rank has, starting from its own (Bruck's schedule, in place). So
// the rounds are logarithmic and each block arrives once, for any number of ranks.
func (p *part) double(e edges, buf []byte) {
	for distance := 1; distance < p.Size; distance *= 2 {
		n := min(distance, p.Size-distance)
		for _, piece := range e.span(buf, p.next(distance), n) {
			p.recv(piece, p.next(distance))
		}
		for _, piece := range e.span(buf, p.Rank, n) {
			p.send(piece, p.next(-distance))
		}
		p.awaitAll()
	}
}

package collective

import "slices"

// tree is a rank's place in a tree of all ranks.
type tree struct {
	parent   int   // the root's is itself
	children []int // nearest first
}

// tree returns the best shape for a vector of some bytes. A chain moves each byte
// through each rank once, but takes a step per rank to fill, so shorter vectors
// get a binomial tree.
//
// If ordered, every subtree is a run of ranks that does not wrap around, so that
// a reduction can keep rank order. The root then has an arm on either side.
func (p *part) tree(root, bytes int, ordered bool) tree {
	chain := bytes >= p.Size*p.Limits.Chunk
	t := tree{parent: p.Rank, children: p.children[:0]}
	grow := func(direction, position, length int) {
		reach := position & -position // a binomial subtree's size
		switch {
		case position == 0:
			reach = length
		case chain:
			t.parent = p.next(-direction)
		default:
			t.parent = p.next(-direction * reach)
		}
		if chain {
			reach = 2
		}
		for step := 1; step < min(reach, length-position); step *= 2 {
			t.children = append(t.children, p.next(direction*step))
		}
	}
	if !ordered {
		grow(+1, p.next(-root), p.Size)
	}
	if ordered && p.Rank >= root {
		grow(+1, p.Rank-root, p.Size-root)
	}
	if ordered && p.Rank <= root {
		grow(-1, root-p.Rank, root+1)
	}
	p.children = t.children
	return t
}

func (p *part) bcast() {
	switch {
	case len(p.Out) > p.Limits.Vector:
		p.agree(joined, nil)
		p.flowDown(p.Out, p.Root)
	case p.Rank == p.Root:
		p.agree(joined, p.Out)
	default:
		if data := p.agree(joined, nil); p.err == nil {
			copy(p.Out, data)
		}
	}
}

// flowDown copies the root's buf to all ranks. Each passes a chunk on while the next arrives.
func (p *part) flowDown(buf []byte, root int) {
	t, size := p.tree(root, len(buf), false), p.Limits.Chunk
	arrival := noTicket
	if p.Rank != root {
		arrival = p.recv(window(buf, 0, size), t.parent)
	}
	for at := 0; at < len(buf); at += size {
		current := arrival
		if p.Rank != root {
			arrival = p.recv(window(buf, at+size, size), t.parent)
		}
		if !p.await(current) {
			return
		}
		for _, child := range slices.Backward(t.children) { // the largest subtree first
			p.send(window(buf, at, size), child)
		}
	}
	p.awaitAll()
}

// flowUp reduces all ranks' in to the root's out. Each passes a chunk on while
// it works on the next.
func (p *part) flowUp(in, out []byte, root int) {
	t, size := p.tree(root, len(in), p.Op.Name == Ordered), p.whole(p.Limits.Chunk)
	departures := [2]ticket{noTicket, noTicket}
	for at, turn := 0, 0; at < len(in) && p.await(departures[turn]); at, turn = at+size, 1-turn {
		partial := window(in, at, size)
		for _, child := range t.children {
			dst := window(out, at, size)
			if p.Rank != root {
				dst = sized(&p.work, 2*size)[turn*size:][:len(partial)]
			}
			p.absorb(dst, partial, child)
			partial = dst
		}
		if p.Rank != root {
			departures[turn] = p.send(partial, t.parent)
		}
	}
	p.awaitAll()
}

package collective

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/ibex-rdma/ibex/rndv"
)

// Name says which collective a call is.
type Name uint8

// The collectives. Disconnect is a Barrier and Split an Allgather, but neither
// matches the program's own.
const (
	Barrier Name = iota
	Bcast
	Reduce
	Allreduce
	ReduceScatter
	Gather
	Gatherv
	Scatter
	Scatterv
	Allgather
	Allgatherv
	Alltoall
	Alltoallv
	Split
	Disconnect
)

func (n Name) String() string {
	return nameOf(n, "Barrier", "Bcast", "Reduce", "Allreduce", "ReduceScatter", "Gather", "Gatherv", "Scatter", "Scatterv",
		"Allgather", "Allgatherv", "Alltoall", "Alltoallv", "Split", "Disconnect")
}

func (n Name) rooted() bool  { return n == Bcast || n == Reduce || n >= Gather && n <= Scatterv }
func (n Name) reduces() bool { return n >= Reduce && n <= ReduceScatter }
func (n Name) varies() bool {
	return n == Gatherv || n == Scatterv || n == Allgatherv || n == Alltoallv
}

// OpName tells the operations of a reduction apart.
type OpName uint8

// The operations. All but Ordered are commutative.
const (
	Ordered OpName = iota
	Commutative
	Sum
	Product
	Min
	Max
	BitAnd
	BitOr
	BitXor
)

func (n OpName) String() string {
	return nameOf(n, "NewOp", "NewCommutativeOp", "Sum", "Product", "Min", "Max", "BitAnd", "BitOr", "BitXor")
}

// nameOf allows for any value, as one may come from a peer.
func nameOf[N ~uint8](n N, names ...string) string {
	if int(n) >= len(names) {
		return fmt.Sprintf("unknown (%d)", uint8(n))
	}
	return names[n]
}

// Combiner applies an associative operation to vectors of one length.
type Combiner interface {
	// Combine sets dst[i] to low[i] op high[i]. dst may be either operand.
	Combine(dst, low, high []byte)
}

// Op is the operation of a reduction.
type Op struct {
	Name OpName
	Combiner
}

// Element describes the type of the data.
type Element struct {
	Kind reflect.Kind
	Size int
}

// Call is a rank's arguments to a collective. Package session documents them.
// The buffer of a Bcast is Out.
type Call struct {
	Name                Name
	In, Out             []byte
	InCounts, OutCounts []int // in elements; not read after Start has returned
	Root                int
	Element             Element
	Op                  Op
	Invalid             error // what the caller found wrong with the arguments
}

// checkArguments also cuts In and Out into blocks, and narrows a buffer that
// stands for the rank's own block to that block.
func (p *part) checkArguments() error {
	var err error
	switch {
	case p.Invalid != nil:
		err = p.Invalid
	case uint(p.Root) >= uint(p.Size):
		err = fmt.Errorf("root %d; this communicator has ranks 0 to %d", p.Root, p.Size-1)
	case p.Name.reduces() && p.Op.Combiner == nil:
		err = errors.New("the operation is nil; pass one such as Sum")
	default:
		err = p.checkBuffers()
	}
	if err != nil {
		return fmt.Errorf("%w: %v: %w", rndv.ErrInvalid, p.Name, err)
	}
	return nil
}

var errOverlap = errors.New("in and out overlap; pass the same slice to work in place, or else separate ones")

func (p *part) checkBuffers() (err error) {
	switch p.Name {
	case Bcast:
		p.count = p.elements(p.Out)
	case Reduce, Allreduce:
		p.count = p.elements(p.In)
		if p.Name == Reduce && p.Rank != p.Root {
			p.Out = nil
			return nil
		}
		return p.checkAlike()
	case Gather, Gatherv, Allgather, Allgatherv, Split:
		p.In, err = p.ownBlock(&p.outEdges, "out", p.Out, p.OutCounts, p.In)
	case Scatter, Scatterv, ReduceScatter:
		p.Out, err = p.ownBlock(&p.inEdges, "in", p.In, p.InCounts, p.Out)
	case Alltoall:
		p.count = p.elements(p.In) / p.Size
		return cmp.Or(p.checkAlike(), p.cutBoth())
	case Alltoallv:
		return p.cutBoth()
	}
	return err
}

func (p *part) elements(buf []byte) int { return len(buf) / p.Element.Size }

func (p *part) checkAlike() error {
	switch {
	case len(p.In) != len(p.Out):
		return fmt.Errorf("in has %d elements and out has %d; give both the same length", p.elements(p.In), p.elements(p.Out))
	case clash(p.In, p.Out):
		return errOverlap
	}
	return nil
}

func (p *part) cutBoth() error {
	switch err := cmp.Or(p.cut(&p.inEdges, "in", p.In, p.InCounts), p.cut(&p.outEdges, "out", p.Out, p.OutCounts)); {
	case err != nil:
		return err
	case clash(p.In, p.Out):
		return errOverlap
	case same(p.In, p.Out) && !slices.Equal(p.inEdges, p.outEdges):
		return errors.New("in place, the counts of in and out must be equal")
	case len(p.inEdges.block(p.In, p.Rank)) != len(p.outEdges.block(p.Out, p.Rank)):
		return errors.New("this rank's counts for sending to and receiving from itself must be equal")
	}
	return nil
}

// ownBlock checks a buffer that has a block for each rank against one that has
// this rank's alone, and returns the latter.
func (p *part) ownBlock(e *edges, name string, all []byte, counts []int, own []byte) ([]byte, error) {
	if inPlace := same(all, own); inPlace || !p.Name.rooted() || p.Rank == p.Root {
		if err := p.cut(e, name, all, counts); err != nil {
			return nil, err
		}
		switch block := e.block(all, p.Rank); {
		case inPlace:
			own = block
		case len(own) != len(block):
			return nil, fmt.Errorf("this rank's block of %s has %d elements, but the other buffer has %d; give both the same length",
				name, p.elements(block), p.elements(own))
		case overlap(all, own) && !same(block, own):
			return nil, errOverlap
		}
	}
	switch {
	case p.Name == ReduceScatter || p.Name == Allgatherv:
		p.count, p.balance = p.elements(all), p.stakeIn(e.digest())
	case !p.Name.varies():
		p.count = p.elements(own)
	}
	return own, nil
}

// cut divides buf among the ranks.
func (p *part) cut(e *edges, name string, buf []byte, counts []int) error {
	total := p.elements(buf)
	if counts == nil && !p.Name.varies() {
		if total%p.Size != 0 {
			return fmt.Errorf("%s has %d elements; it needs an equal block for each of %d ranks", name, total, p.Size)
		}
		e.spread(total, p.Element.Size, p.Size)
		return nil
	}
	if len(counts) != p.Size {
		return fmt.Errorf("%d counts for %s; give one for each of %d ranks", len(counts), name, p.Size)
	}
	e.reset()
	left := total
	for rank, count := range counts {
		if count < 0 || count > left {
			return fmt.Errorf("the count for rank %d is %d, where %s has room for 0 to %d elements", rank, count, name, left)
		}
		e.add(count * p.Element.Size)
		left -= count
	}
	if left > 0 {
		return fmt.Errorf("the counts add up to %d, but %s has %d elements; slice it to fit", total-left, name, total)
	}
	return nil
}

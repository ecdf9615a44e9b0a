package session

import "github.com/ibex-rdma/ibex/internal/collective"

// Op is the operation of a reduction. Pass a built-in one by its name alone, as
// in Allreduce(ctx, comm, in, out, Sum), or make one with [NewOp]. It is a function
// so that the compiler infers T, and refuses an operation that does not suit T.
type Op[T any] func() Reducer[T]

// Reducer is the opaque form in which an [Op] runs.
type Reducer[T any] struct{ op collective.Op }

func reducer[T any](name collective.OpName, c collective.Combiner) Reducer[T] {
	return Reducer[T]{collective.Op{Name: name, Combiner: c}}
}

// NewOp makes an operation of f, which must be associative and depend on nothing
// but its operands. It need not be commutative: low stands for lower ranks than high.
func NewOp[T any](f func(low, high T) T) Op[T] { return newOp(collective.Ordered, f) }

// NewCommutativeOp is a [NewOp] whose operands may come in any order, which makes
// large reductions faster.
func NewCommutativeOp[T any](f func(a, b T) T) Op[T] { return newOp(collective.Commutative, f) }

func newOp[T any](name collective.OpName, f func(a, b T) T) Op[T] {
	if f == nil {
		return nil
	}
	return func() Reducer[T] { return reducer[T](name, custom[T](f)) }
}

// Integer is the types that the bitwise operations take.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

// Real is the types that [Min] and [Max] take.
type Real interface{ Integer | ~float32 | ~float64 }

// Number is the types that [Sum] and [Product] take.
type Number interface {
	Real | ~complex64 | ~complex128
}

// Sum adds. Integers wrap around.
func Sum[T Number]() Reducer[T] { return reducer[T](collective.Sum, sum[T]{}) }

// Product multiplies. Integers wrap around.
func Product[T Number]() Reducer[T] { return reducer[T](collective.Product, product[T]{}) }

// Min takes the least, or NaN if there is one.
func Min[T Real]() Reducer[T] { return reducer[T](collective.Min, minimum[T]{}) }

// Max takes the greatest, or NaN if there is one.
func Max[T Real]() Reducer[T] { return reducer[T](collective.Max, maximum[T]{}) }

// BitAnd keeps the bits that all ranks have set.
func BitAnd[T Integer]() Reducer[T] { return reducer[T](collective.BitAnd, bitAnd[T]{}) }

// BitOr keeps the bits that any rank has set.
func BitOr[T Integer]() Reducer[T] { return reducer[T](collective.BitOr, bitOr[T]{}) }

// BitXor keeps the bits that an odd number of ranks have set.
func BitXor[T Integer]() Reducer[T] { return reducer[T](collective.BitXor, bitXor[T]{}) }

// Each operation has a loop of its own, which the compiler specializes for each
// type of number. An empty struct becomes a Combiner with no allocation.
type (
	sum[T Number]     struct{}
	product[T Number] struct{}
	minimum[T Real]   struct{}
	maximum[T Real]   struct{}
	bitAnd[T Integer] struct{}
	bitOr[T Integer]  struct{}
	bitXor[T Integer] struct{}
	custom[T any]     func(a, b T) T
)

func operands[T any](dst, low, high []byte) (d, a, b []T) {
	d = sliceOf[T](dst)
	return d, sliceOf[T](low)[:len(d)], sliceOf[T](high)[:len(d)]
}

// Combine is unrolled, since sums are most of what is reduced.
func (sum[T]) Combine(dst, low, high []byte) {
	d, a, b := operands[T](dst, low, high)
	i := 0
	for ; i < len(d)-7; i += 8 {
		d, a, b := (*[8]T)(d[i:]), (*[8]T)(a[i:]), (*[8]T)(b[i:])
		d[0], d[1], d[2], d[3] = a[0]+b[0], a[1]+b[1], a[2]+b[2], a[3]+b[3]
		d[4], d[5], d[6], d[7] = a[4]+b[4], a[5]+b[5], a[6]+b[6], a[7]+b[7]
	}
	for ; i < len(d); i++ {
		d[i] = a[i] + b[i]
	}
}

func (product[T]) Combine(dst, low, high []byte) {
	d, a, b := operands[T](dst, low, high)
	for i := range d {
		d[i] = a[i] * b[i]
	}
}

func (minimum[T]) Combine(dst, low, high []byte) {
	d, a, b := operands[T](dst, low, high)
	for i := range d {
		d[i] = min(a[i], b[i])
	}
}

func (maximum[T]) Combine(dst, low, high []byte) {
	d, a, b := operands[T](dst, low, high)
	for i := range d {
		d[i] = max(a[i], b[i])
	}
}

func (bitAnd[T]) Combine(dst, low, high []byte) {
	d, a, b := operands[T](dst, low, high)
	for i := range d {
		d[i] = a[i] & b[i]
	}
}

func (bitOr[T]) Combine(dst, low, high []byte) {
	d, a, b := operands[T](dst, low, high)
	for i := range d {
		d[i] = a[i] | b[i]
	}
}

func (bitXor[T]) Combine(dst, low, high []byte) {
	d, a, b := operands[T](dst, low, high)
	for i := range d {
		d[i] = a[i] ^ b[i]
	}
}

func (f custom[T]) Combine(dst, low, high []byte) {
	d, a, b := operands[T](dst, low, high)
	for i := range d {
		d[i] = f(a[i], b[i])
	}
}

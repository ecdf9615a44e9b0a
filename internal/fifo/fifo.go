// Package fifo is a queue that stops allocating once it has reached its depth.
package fifo

// Queue is a growing ring. The zero value is empty.
type Queue[T any] struct {
	ring        []T // a power of two long
	head, count int
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.count }

// At returns the item that is i places behind the oldest, valid until the next Push.
func (q *Queue[T]) At(i int) *T { return &q.ring[(q.head+i)&(len(q.ring)-1)] }

// Push adds the newest item.
func (q *Queue[T]) Push(item T) {
	if q.count == len(q.ring) {
		grown := make([]T, max(2*len(q.ring), 8))
		copy(grown[copy(grown, q.ring[q.head:]):], q.ring[:q.head])
		q.ring, q.head = grown, 0
	}
	*q.At(q.count) = item
	q.count++
}

// Pop removes and returns the oldest item. The queue must not be empty.
func (q *Queue[T]) Pop() (item T) {
	oldest := q.At(0)
	item, *oldest = *oldest, item
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.count--
	return item
}

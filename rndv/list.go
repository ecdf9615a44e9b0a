package rndv

// node links its owner into one list, and leaves it in constant time without
// knowing which.
type node[T any] struct {
	prev, next *node[T]
	owner      *T
}

func (n *node[T]) linked() bool { return n.next != nil }

// unlink does nothing to a node that is in no list.
func (n *node[T]) unlink() {
	if n.linked() {
		n.prev.next, n.next.prev = n.next, n.prev
		n.prev, n.next = nil, nil
	}
}

// following returns the next owner in the list, or nil at its end.
func (n *node[T]) following() *T { return n.next.owner }

func (n *node[T]) insertBefore(at *node[T]) {
	n.prev, n.next = at.prev, at
	at.prev.next, at.prev = n, n
}

// list is a queue of nodes. The zero list is empty; a used one must not move.
type list[T any] struct{ root node[T] }

// front returns nil if the list is empty.
func (l *list[T]) front() *T {
	if l.root.next == nil {
		return nil
	}
	return l.root.next.owner
}

func (l *list[T]) empty() bool { return l.front() == nil }

func (l *list[T]) push(n *node[T]) {
	if l.root.next == nil {
		l.root.prev, l.root.next = &l.root, &l.root
	}
	n.insertBefore(&l.root)
}

// pop returns nil if the list is empty.
func (l *list[T]) pop() *T {
	first := l.front()
	if first != nil {
		l.root.next.unlink()
	}
	return first
}

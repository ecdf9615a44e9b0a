package verbs

import (
	"errors"
	"slices"
	"sync"
)

// node is an object's place in the graph of dependencies. A parent outlives
// its children, so a child may use its parents' C objects without their locks.
type node struct {
	// mu is held while the C object is created, used or destroyed.
	mu      sync.Mutex
	destroy func() error // nil unless the C object exists

	// Guarded by graph.
	queue    bool // see lifecycle
	adopting bool // from creation until the first close
	parents  []*node
	children map[*node]struct{}
}

var (
	// graph is held only to read or change links, never across a verb.
	graph sync.Mutex
	// process is every device's parent. It keeps whatever is open reachable,
	// and with that the memory that an adapter may still write.
	process = node{adopting: true}
)

// link reports false if any parent has begun to close.
func (n *node) link(parents []*node, queue bool) bool {
	graph.Lock()
	defer graph.Unlock()
	if slices.ContainsFunc(parents, func(parent *node) bool { return !parent.adopting }) {
		return false
	}
	n.adopting, n.parents, n.queue = true, parents, queue
	for _, parent := range parents {
		if parent.children == nil {
			parent.children = map[*node]struct{}{}
		}
		parent.children[n] = struct{}{}
	}
	return true
}

func (n *node) unlink() {
	graph.Lock()
	defer graph.Unlock()
	for _, parent := range n.parents {
		delete(parent.children, n)
	}
	n.parents = nil
}

func (n *node) childCount() int {
	graph.Lock()
	defer graph.Unlock()
	return len(n.children)
}

// close destroys the children and then the node. It holds one node's lock at a
// time, so closes that overlap cannot deadlock. What fails to be destroyed
// stays linked, keeping its parents, and is tried again by the next close.
func (n *node) close() error {
	graph.Lock()
	n.adopting = false
	var queues, others []*node
	for child := range n.children {
		if child.queue {
			queues = append(queues, child)
		} else {
			others = append(others, child)
		}
	}
	graph.Unlock()

	for _, children := range [][]*node{queues, others} {
		var err error
		for _, child := range children {
			err = errors.Join(err, child.close())
		}
		if err != nil {
			return err
		}
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	if n.destroy != nil {
		if err := n.destroy(); err != nil {
			return err
		}
		n.destroy = nil
	}
	n.unlink()
	return nil
}

// handle owns a C object of type T.
type handle[T any] struct {
	node

	raw *T // nil once closed
}

// lifecycle says how to create and destroy one C object.
type lifecycle[T any] struct {
	call    string // the verb that creates it
	parents []*node
	// queue marks an object whose requests use its siblings, such as memory
	// regions. A parent closes those only once all its queues have stopped.
	queue   bool
	create  func() (*T, error)
	destroy func(*T) error
}

// open links the handle before it creates the object: a parent that closes in
// the meantime then waits for it.
func (h *handle[T]) open(life lifecycle[T]) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.link(life.parents, life.queue) {
		return closed(life.call)
	}
	raw, err := life.create()
	if err != nil {
		h.unlink()
		return err
	}
	h.raw = raw
	h.destroy = func() error {
		if err := life.destroy(raw); err != nil {
			return err
		}
		h.raw = nil
		return nil
	}
	return nil
}

// use runs verb while the object cannot be closed.
func (h *handle[T]) use(call string, verb func(*T) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.raw == nil {
		return closed(call)
	}
	return verb(h.raw)
}

// opened gives a constructor its results: an object or an error, never both.
func opened[T any](object *T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	return object, nil
}

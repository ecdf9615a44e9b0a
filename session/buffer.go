package session

import (
	"cmp"
	"fmt"

	"github.com/ibex-rdma/ibex/internal/collective"
	"github.com/ibex-rdma/ibex/internal/memcheck"
)

// checkBuffer refuses memory that would fault when it is used.
func checkBuffer(buf []byte, use memcheck.Use) error {
	if err := memcheck.Check(buf, use); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}

var errNotAllocated = fmt.Errorf(`%w: %s leaves out "system", but the buffer is not from Session.Alloc`,
	ErrAssertion, HintMemoryAllocKinds)

// checkMemory is checkBuffer, and holds the program to its hint on memory kinds.
func (c *Comm) checkMemory(buf []byte, use memcheck.Use) error {
	if c.allocOnly.Load() && len(buf) > 0 && !c.session.memory.contain(buf) {
		return cmp.Or(c.context.Usable(), errNotAllocated)
	}
	return checkBuffer(buf, use)
}

// checkBuffers marks a collective invalid if a buffer that this rank uses would fault.
func (c *Comm) checkBuffers(call *collective.Call) {
	in, out, use := call.In, call.Out, memcheck.Write
	switch name, root := call.Name, call.Root == c.rank; {
	case root && name == collective.Bcast:
		use = memcheck.Read
	case root:
	case name == collective.Reduce || name == collective.Gather || name == collective.Gatherv:
		out = nil
	case name == collective.Scatter || name == collective.Scatterv:
		in = nil
	}
	if call.Invalid == nil {
		call.Invalid = memcheck.Check(in, memcheck.Read)
	}
	if call.Invalid == nil {
		call.Invalid = memcheck.Check(out, use)
	}
}

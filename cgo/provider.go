package cgo

import (
	"unsafe"

	"github.com/ibex-rdma/ibex/cgo/internal/direct"
)

// ReplaceVerbs puts the C functions that find returns in the place of libibverbs,
// for the rest of the process's life. It is for package null, and must precede
// every other use of this package.
func ReplaceVerbs(find func(name string) unsafe.Pointer) {
	for _, s := range verbSymbols() {
		*s.address = function(find(s.name))
	}
	direct.Prepare()
	loadVerbsOnce = func() error { return nil }
}

// SetDataPath fills in a context's table of C functions, as a provider does.
func (c *Context) SetDataPath(postSend, postSRQRecv, pollCQ, reqNotifyCQ unsafe.Pointer) {
	c.postSend, c.postSRQRecv = uintptr(postSend), uintptr(postSRQRecv)
	c.pollCQ, c.reqNotifyCQ = uintptr(pollCQ), uintptr(reqNotifyCQ)
}

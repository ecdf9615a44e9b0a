//go:build cgo && !go1.27

package cgo

import "unsafe"

// enter calls a C function that never sleeps and never calls Go, without telling
// the scheduler. An ordinary cgo call costs more than a poll does. Worse, where a
// post is a long system call, as on rxe, the scheduler hands the processor to
// another thread at every message. The price is that a collection waits for the
// call to end.
//
// This relies on the runtime's insides, so a Go release gets it only once tested.
//
//go:linkname enter runtime.asmcgocall
//go:noescape
func enter(fn, arg unsafe.Pointer) int32

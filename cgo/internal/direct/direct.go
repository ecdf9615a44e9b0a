// Package direct calls C functions that never sleep and never call Go, without
// telling the scheduler.
//
// An ordinary cgo call costs more than a poll does. Worse, where a post is a long
// system call, as on rxe, the scheduler of a process with no idle processor hands
// it to another thread at every message. The price of a direct call is that a
// collection waits for it to end, and that a crash in it shows no Go callers.
//
// It is a package of its own because one that imports C can hold no Go assembly.
package direct

import "unsafe"

// ordinary is a cgo call of fn(arg).
//
//go:linkname ordinary runtime.cgocall
//go:noescape
func ordinary(fn, arg unsafe.Pointer) int32

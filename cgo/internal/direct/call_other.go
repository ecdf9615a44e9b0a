//go:build !amd64

package direct

import "unsafe"

// Prepare has nothing to do where every call is an ordinary one.
func Prepare() {}

// Call is an ordinary cgo call of fn(arg): only amd64 has the direct one.
func Call(fn, arg unsafe.Pointer) int32 { return ordinary(fn, arg) }

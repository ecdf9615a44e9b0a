// Package cgo is the only part of ibex that calls C. It is a building block:
// programs use package verbs, which adds ownership, locking and checks.
//
// Libraries are opened at run time, so a build needs neither their headers nor
// the libraries themselves. Go structs mirror the part of the ABI that is used,
// and a test holds every size, offset and constant to the real header. C does
// nothing but call through function pointers.
//
// Whichever way a C function reports failure, its wrapper here returns a
// [syscall.Errno], or for libpmix a [PMIxError]. No verb may be called before
// [LoadVerbs] has succeeded.
package cgo

//go:build cgo && go1.27

package cgo

import "unsafe"

// enter is an ordinary cgo call; enter.go has the quicker one.
//
//go:linkname enter runtime.cgocall
//go:noescape
func enter(fn, arg unsafe.Pointer) int32

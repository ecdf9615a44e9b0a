//go:build !cgo

package cgo

import (
	"errors"
	"unsafe"
)

func openLibrary(string) (unsafe.Pointer, error) { return nil, ErrDisabled }

// Without a library there is no function to call.
var errUnreachable = errors.New("cgo: call into a library that was never loaded")

func findSymbol(unsafe.Pointer, string, string) function      { panic(errUnreachable) }
func free(unsafe.Pointer)                                     { panic(errUnreachable) }
func callInt(function, arguments) (int, error)                { panic(errUnreachable) }
func callPointer(function, arguments) (unsafe.Pointer, error) { panic(errUnreachable) }

var postEntry, pollEntry unsafe.Pointer

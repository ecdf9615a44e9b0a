package cgo

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"
)

// ErrDisabled is why nothing loads in a program built without cgo.
var ErrDisabled = errors.New("this program was built with CGO_ENABLED=0")

// function is the address of a C function.
type function uintptr

type arguments [5]uintptr

// symbol says where to store one version of a library's function.
type symbol struct {
	address       *function
	name, version string
}

func load(name string, symbols []symbol) error {
	library, err := openLibrary(name)
	if err != nil {
		return err
	}
	for _, s := range symbols {
		if *s.address = findSymbol(library, s.name, s.version); *s.address == 0 {
			return fmt.Errorf("%s lacks %s@%s", name, s.name, s.version)
		}
	}
	return nil
}

// The methods below treat uintptr(unsafe.Pointer(p)) in an argument list as
// syscall.Syscall does: p's memory stays alive and in place for the call.

// value calls a function that returns an int, and gives errno beside it.
//
//go:uintptrescapes
func (fn function) value(args ...uintptr) (int, error) {
	return callInt(fn, pad(args))
}

// status calls a function that returns zero for success, and otherwise either
// an error number or -1 with errno set.
//
//go:uintptrescapes
func (fn function) status(args ...uintptr) error {
	status, errno := callInt(fn, pad(args))
	if status == -1 && errno != nil {
		return errno
	}
	return statusError(status)
}

// object calls a function that returns NULL, with errno set, for failure.
//
//go:uintptrescapes
func (fn function) object(args ...uintptr) (unsafe.Pointer, error) {
	object, errno := callPointer(fn, pad(args))
	switch {
	case object != nil:
		return object, nil
	case errno == nil: // some providers fail without saying why
		return nil, syscall.EINVAL
	}
	return nil, errno
}

func pad(args []uintptr) (padded arguments) {
	copy(padded[:], args)
	return padded
}

// statusError accepts either sign, since providers differ.
func statusError(status int) error {
	if status == 0 {
		return nil
	}
	return syscall.Errno(max(status, -status))
}

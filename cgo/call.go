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

// count calls a function that returns a count, or a negated error number.
//
//go:uintptrescapes
func (fn function) count(args ...uintptr) (int, error) {
	count, _ := callInt(fn, pad(args))
	return max(count, 0), statusError(min(count, 0))
}

// status calls a function that returns zero for success, and otherwise either
// an error number or -1 with errno set.
//
//go:uintptrescapes
func (fn function) status(args ...uintptr) error {
	return resultError(callInt(fn, pad(args)))
}

// status3 is status for frequent calls: a variadic list would be allocated.
//
//go:uintptrescapes
func (fn function) status3(a, b, c uintptr) error {
	return resultError(callInt(fn, arguments{a, b, c}))
}

// void calls a function that returns nothing.
//
//go:uintptrescapes
func (fn function) void(a, b uintptr) { _, _ = callInt(fn, arguments{a, b}) }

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

func resultError(status int, errno error) error {
	if status == -1 && errno != nil {
		return errno
	}
	return statusError(status)
}

// statusError accepts either sign, since providers differ.
func statusError(status int) error {
	if status == 0 {
		return nil
	}
	return syscall.Errno(max(status, -status))
}

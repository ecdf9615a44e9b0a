package session

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	"github.com/ibex-rdma/ibex/internal/collective"
)

// Bytes returns the memory of s, not a copy, for any call that takes a buffer:
//
//	err := comm.Send(ctx, session.Bytes(temperatures), dest, tag)
//
// T is a number, a bool, or an array or struct of those. Any other type holds a
// pointer, which would mean nothing to a peer. As that is a mistake in the
// program and not in its data, Bytes then panics with an [ErrInvalid].
func Bytes[T any](s []T) []byte {
	if _, err := elementOf[T](); err != nil {
		panic(fmt.Errorf("%w: Bytes: %w", ErrInvalid, err))
	}
	return bytesOf(s)
}

// Count returns how many elements of T a status's bytes make, or [Undefined] if
// that is no whole number.
func Count[T any](status Status) int {
	size := sizeOf[T]()
	if size == 0 || status.Bytes%size != 0 {
		return Undefined
	}
	return status.Bytes / size
}

// View is the reverse of [Bytes], for memory from [Session.Alloc] or a mapped
// file. buf must be aligned for T, and hold whole elements.
func View[T any](buf []byte) ([]T, error) {
	element, err := elementOf[T]()
	if err != nil {
		return nil, fmt.Errorf("%w: View: %w", ErrInvalid, err)
	}
	if len(buf) == 0 {
		return nil, nil
	}
	if t := reflect.TypeFor[T](); len(buf)%element.Size != 0 || uintptr(unsafe.Pointer(&buf[0]))%uintptr(t.Align()) != 0 {
		return nil, fmt.Errorf("%w: View: a buffer of %v must start at a multiple of %d bytes and hold a multiple of %d; this one has %d at %p",
			ErrInvalid, t, t.Align(), element.Size, len(buf), buf)
	}
	return sliceOf[T](buf), nil
}

func sizeOf[T any]() int { return int(unsafe.Sizeof(*new(T))) }

// bytesOf and sliceOf are for types that elementOf has accepted.
func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*sizeOf[T]())
}

func sliceOf[T any](buf []byte) []T {
	if len(buf) == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&buf[0])), len(buf)/sizeOf[T]())
}

// verdicts maps each composite reflect.Type seen so far to its error, or nil.
var verdicts sync.Map

// elementOf describes T, or says why it cannot be sent.
func elementOf[T any]() (collective.Element, error) {
	t := reflect.TypeFor[T]()
	element := collective.Element{Kind: t.Kind(), Size: sizeOf[T]()}
	if scalar(element.Kind) {
		return element, nil
	}
	verdict, known := verdicts.Load(t)
	if !known {
		verdict = checkElement(t)
		verdicts.Store(t, verdict)
	}
	err, _ := verdict.(error)
	return element, err
}

func scalar(kind reflect.Kind) bool { return kind >= reflect.Bool && kind <= reflect.Complex128 }

func checkElement(t reflect.Type) error {
	if path, found := findPointer(t); found != nil {
		return fmt.Errorf("%v%s holds a pointer (it is of kind %v); send numbers, bools, and arrays and structs of them",
			t, path, found.Kind())
	}
	if t.Size() == 0 {
		return fmt.Errorf("%v has no size, so there is nothing to send; use a type that has", t)
	}
	return nil
}

// findPointer returns the first part of t that is or hides a pointer, and the path to it.
func findPointer(t reflect.Type) (path string, found reflect.Type) {
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return findPointer(t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if path, found := findPointer(field.Type); found != nil {
				return "." + field.Name + path, found
			}
		}
	case !scalar(kind):
		return "", t
	}
	return "", nil
}

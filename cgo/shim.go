package cgo

/*
#cgo LDFLAGS: -ldl
#cgo nocallback ibex_post
#cgo noescape ibex_post
#cgo nocallback ibex_poll
#cgo noescape ibex_poll

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// On amd64 and arm64 the first six integer or pointer arguments travel in
// registers and a callee ignores those it does not take, so one signature for
// each kind of result serves every function.
typedef uintptr_t word;

static int ibex_call_int(word fn, word a, word b, word c, word d, word e) {
	return ((int (*)(word, word, word, word, word))fn)(a, b, c, d, e);
}

static void *ibex_call_pointer(word fn, word a, word b, word c, word d, word e) {
	return ((void *(*)(word, word, word, word, word))fn)(a, b, c, d, e);
}

typedef struct { int status; word refused; } ibex_posted;

static ibex_posted ibex_post(word fn, word queue, char *chain) {
	ibex_posted result = {0, (word)chain};
	result.status = ((int (*)(word, void *, word *))fn)(queue, chain, &result.refused);
	return result;
}

static int ibex_poll(word fn, word cq, int count, char *completions) {
	return ((int (*)(word, int, void *))fn)(cq, count, completions);
}

// dlerror is per thread, so it is read in the call that failed.
static void *ibex_open(const char *name, char *why, size_t size) {
	void *library = dlopen(name, RTLD_NOW);
	if (!library)
		snprintf(why, size, "%s", dlerror());
	return library;
}
*/
import "C"

import (
	"errors"
	"unsafe"
)

// openLibrary loads a shared library for the life of the process.
func openLibrary(name string) (unsafe.Pointer, error) {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	var why [512]C.char
	library := C.ibex_open(cName, &why[0], C.size_t(len(why)))
	if library == nil {
		return nil, errors.New(C.GoString(&why[0]))
	}
	return library, nil
}

// findSymbol returns zero if the library lacks that version of the symbol. An
// empty version is for a library that has none.
func findSymbol(library unsafe.Pointer, name, version string) function {
	cName, cVersion := C.CString(name), C.CString(version)
	defer C.free(unsafe.Pointer(cName))
	defer C.free(unsafe.Pointer(cVersion))
	if version == "" {
		return function(C.dlsym(library, cName))
	}
	return function(C.dlvsym(library, cName, cVersion))
}

// free releases memory that a library allocated for its caller.
func free(p unsafe.Pointer) { C.free(p) }

// callInt returns the function's result and the errno that it left.
func callInt(fn function, args arguments) (int, error) {
	result, errno := C.ibex_call_int(C.word(fn), C.word(args[0]), C.word(args[1]), C.word(args[2]), C.word(args[3]), C.word(args[4]))
	return int(result), errno
}

// callPointer returns the function's result and the errno that it left.
func callPointer(fn function, args arguments) (unsafe.Pointer, error) {
	result, errno := C.ibex_call_pointer(C.word(fn), C.word(args[0]), C.word(args[1]), C.word(args[2]), C.word(args[3]), C.word(args[4]))
	return result, errno
}

// callPost returns the status and the address of the first request refused.
// Here and in callPoll, a pointer to char spares the run-time pointer check.
func callPost(fn function, queue, chain unsafe.Pointer) (status int, refused uintptr) {
	result := C.ibex_post(C.word(fn), C.word(uintptr(queue)), (*C.char)(chain))
	return int(result.status), uintptr(result.refused)
}

func callPoll(fn function, cq unsafe.Pointer, count int, completions unsafe.Pointer) int {
	return int(C.ibex_poll(C.word(fn), C.word(uintptr(cq)), C.int(count), (*C.char)(completions)))
}

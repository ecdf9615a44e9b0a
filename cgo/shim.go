package cgo

/*
#cgo LDFLAGS: -ldl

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

// The data path is entered through direct.Call, which passes one pointer.
typedef struct { word fn, queue, requests, extra; } ibex_data_call;

// extra returns the first request that was refused.
static int ibex_post(ibex_data_call *c) {
	c->extra = c->requests;
	return ((int (*)(word, word, word *))c->fn)(c->queue, c->requests, &c->extra);
}

// extra is the room for completions.
static int ibex_poll(ibex_data_call *c) {
	return ((int (*)(word, int, word))c->fn)(c->queue, (int)c->extra, c->requests);
}

static void *ibex_post_entry(void) { return ibex_post; }
static void *ibex_poll_entry(void) { return ibex_poll; }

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

var postEntry, pollEntry = C.ibex_post_entry(), C.ibex_poll_entry()

package cgo

import (
	"bytes"
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

var pmix struct{ init, finalize, put, commit, fence, get, errorString function }

var loadPMIxOnce = sync.OnceValue(func() error {
	// Loading verbs adds to the environment, which is unsafe once libpmix has a
	// thread that may be reading it.
	_ = LoadVerbs()
	return load("libpmix.so.2", []symbol{
		{&pmix.init, "PMIx_Init", ""},
		{&pmix.finalize, "PMIx_Finalize", ""},
		{&pmix.put, "PMIx_Put", ""},
		{&pmix.commit, "PMIx_Commit", ""},
		{&pmix.fence, "PMIx_Fence", ""},
		{&pmix.get, "PMIx_Get", ""},
		{&pmix.errorString, "PMIx_Error_string", ""},
	})
})

// PMIxError is a call into libpmix that failed.
type PMIxError struct {
	Call   string
	Status int
}

func (e *PMIxError) Error() string {
	name, _ := callPointer(pmix.errorString, arguments{uintptr(e.Status)})
	return fmt.Sprintf("%s: %s (%d)", e.Call, unix.BytePtrToString((*byte)(name)), e.Status)
}

//go:uintptrescapes
func (fn function) pmixStatus(call string, args ...uintptr) error {
	if status, _ := callInt(fn, pad(args)); status != PMIX_SUCCESS {
		return &PMIxError{call, status}
	}
	return nil
}

// PMIx is a connection to the launcher's PMIx server. Its calls block, and
// cannot be cancelled.
type PMIx struct{ self pmixProc }

// OpenPMIx loads libpmix and connects to the server that the environment names.
func OpenPMIx() (*PMIx, error) {
	if err := loadPMIxOnce(); err != nil {
		return nil, err
	}
	p := new(PMIx)
	if err := pmix.init.pmixStatus("PMIx_Init", uintptr(unsafe.Pointer(&p.self)), 0, 0); err != nil {
		return nil, err
	}
	return p, nil
}

// Rank is this process's rank.
func (p *PMIx) Rank() uint32 { return p.self.rank }

// JobNumber returns one of the job's 32-bit attributes, such as PMIX_JOB_SIZE.
func (p *PMIx) JobNumber(key string) (uint32, error) {
	value, err := p.get(PMIX_RANK_WILDCARD, key, PMIX_UINT32)
	if err != nil {
		return 0, err
	}
	defer free(value)
	return (*pmixNumber)(value).number, nil
}

// Put stores a copy of data, which the other ranks can get after a Fence.
func (p *PMIx) Put(key string, data []byte) error {
	value := &pmixBytes{kind: PMIX_BYTE_OBJECT, bytes: unsafe.SliceData(data), size: uintptr(len(data))}
	return pmix.put.pmixStatus("PMIx_Put", PMIX_GLOBAL, uintptr(unsafe.Pointer(cString(key))), uintptr(unsafe.Pointer(value)))
}

// Fence waits for every rank of the job, and brings what they put to this host.
func (p *PMIx) Fence() error {
	if err := pmix.commit.pmixStatus("PMIx_Commit"); err != nil {
		return err
	}
	collect := &pmixFlag{kind: PMIX_BOOL, set: true}
	copy(collect.key[:], PMIX_COLLECT_DATA)
	return pmix.fence.pmixStatus("PMIx_Fence", uintptr(unsafe.Pointer(p.proc(PMIX_RANK_WILDCARD))), 1, uintptr(unsafe.Pointer(collect)), 1)
}

// Get returns what a rank put under key.
func (p *PMIx) Get(rank uint32, key string) ([]byte, error) {
	value, err := p.get(rank, key, PMIX_BYTE_OBJECT)
	if err != nil {
		return nil, err
	}
	defer free(value)
	object := (*pmixBytes)(value)
	defer free(unsafe.Pointer(object.bytes))
	return bytes.Clone(unsafe.Slice(object.bytes, object.size)), nil
}

// Finalize tells the launcher that this process may exit.
func (p *PMIx) Finalize() error { return pmix.finalize.pmixStatus("PMIx_Finalize", 0, 0) }

// get returns a value of the given kind, which the caller frees.
func (p *PMIx) get(rank uint32, key string, kind uint16) (unsafe.Pointer, error) {
	call := "PMIx_Get of " + key
	var value unsafe.Pointer
	err := pmix.get.pmixStatus(call,
		uintptr(unsafe.Pointer(p.proc(rank))), uintptr(unsafe.Pointer(cString(key))), 0, 0, uintptr(unsafe.Pointer(&value)))
	if err != nil {
		return nil, err
	}
	if value == nil || (*pmixNumber)(value).kind != kind {
		free(value)
		return nil, &PMIxError{call, PMIX_ERR_TYPE_MISMATCH}
	}
	return value, nil
}

func (p *PMIx) proc(rank uint32) *pmixProc { return &pmixProc{p.self.namespace, rank} }

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

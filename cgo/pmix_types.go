package cgo

// The structures of pmix_common.h, annotated as in verbs_types.go. A value is a
// tagged union, and has one mirror here for each member that is used.

// pmixProc names a rank of a job.
//
//abi:type pmix_proc_t
type pmixProc struct {
	namespace [256]byte `c:"nspace"`
	rank      uint32    `c:"rank"`
}

// pmixBytes is a value that holds bytes.
//
//abi:type pmix_value_t
type pmixBytes struct {
	kind  uint16  `c:"type"`
	bytes *byte   `c:"data.bo.bytes"`
	size  uintptr `c:"data.bo.size"`
	_     uintptr
}

// pmixNumber is a value that holds a number.
//
//abi:prefix pmix_value_t
type pmixNumber struct {
	kind   uint16 `c:"type"`
	_      [3]uint16
	number uint32 `c:"data.uint32"`
}

// pmixFlag is a directive whose value is a bool.
//
//abi:type pmix_info_t
type pmixFlag struct {
	key  [512]byte `c:"key"`
	_    uint64
	kind uint16 `c:"value.type"`
	_    [3]uint16
	set  bool `c:"value.data.flag"`
	_    [2]uintptr
}

package null

/*
#include "queues.h"

// Exported by control.go. Only their addresses are used here.
void nullDevices(), nullOpen(), nullClose(), nullQueryDevice(), nullQueryPort(), nullQueryGIDs(), nullQueryPKey(),
	nullAsyncEvent(), nullCreate(), nullFree(), nullCreateChannel(), nullDestroyChannel(), nullCQEvent(),
	nullCreateCQ(), nullDestroyCQ(), nullCreateSRQ(), nullDestroySRQ(), nullCreateQP(), nullModifyQP(), nullQueryQP(),
	nullDestroyQP(), nullSucceed();
*/
import "C"

import (
	"cmp"
	"unsafe"

	"github.com/ibex-rdma/ibex/cgo"
)

// Device is the adapter's name.
const Device = "null0"

// Install makes this the process's only adapter. It must precede all use of verbs.
func Install() {
	verbs := map[string]unsafe.Pointer{
		"ibv_get_device_list": C.nullDevices, "ibv_open_device": C.nullOpen, "ibv_close_device": C.nullClose,
		"ibv_query_device": C.nullQueryDevice, "ibv_query_port": C.nullQueryPort,
		"_ibv_query_gid_table": C.nullQueryGIDs, "ibv_query_pkey": C.nullQueryPKey,
		"ibv_get_async_event": C.nullAsyncEvent, "ibv_get_cq_event": C.nullCQEvent,
		"ibv_alloc_pd": C.nullCreate, "ibv_dealloc_pd": C.nullFree,
		"ibv_reg_mr_iova2": C.nullCreate, "ibv_dereg_mr": C.nullFree,
		"ibv_create_comp_channel": C.nullCreateChannel, "ibv_destroy_comp_channel": C.nullDestroyChannel,
		"ibv_create_cq": C.nullCreateCQ, "ibv_destroy_cq": C.nullDestroyCQ,
		"ibv_create_srq": C.nullCreateSRQ, "ibv_destroy_srq": C.nullDestroySRQ,
		"ibv_create_qp": C.nullCreateQP, "ibv_destroy_qp": C.nullDestroyQP,
		"ibv_modify_qp": C.nullModifyQP, "ibv_query_qp": C.nullQueryQP,
	}
	cgo.ReplaceVerbs(func(name string) unsafe.Pointer { return cmp.Or(verbs[name], C.nullSucceed) })
}

// Counts is what has been asked of the adapter.
type Counts struct {
	Crossings uint64 // calls from Go that post, poll or arm
	Sends     uint64 // work requests on send queues
	Receives  uint64 // work requests on receive queues
	Events    uint64 // completion events, each of which would be an interrupt
}

// Count returns the totals since the process began.
func Count() Counts {
	c := C.null_counts()
	return Counts{uint64(c.crossings), uint64(c.sends), uint64(c.receives), uint64(c.events)}
}

// Exercise has the adapter move 8-byte messages without leaving C. Each takes the
// least that one can: a receive, an unsignalled send and a poll.
func Exercise(messages int) { C.null_exercise(C.long(messages)) }

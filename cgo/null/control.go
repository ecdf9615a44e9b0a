package null

/*
#include <stdlib.h>

#include "queues.h"
*/
import "C"

import (
	"math/bits"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/cgo"
)

// Each exported function stands for the verbs that Install gives it, and leaves
// out the last arguments if it needs none of them. Objects live in C's memory.

// control is what the data path need not know.
var control = struct {
	sync.Mutex
	qps      []*C.struct_qp                      // by number, from 1; never freed, as a peer may still point at one
	channels map[unsafe.Pointer]unsafe.Pointer   // to the CQ of each
	stopped  map[unsafe.Pointer][]unsafe.Pointer // by context, the QPs whose last event is unread
}{channels: map[unsafe.Pointer]unsafe.Pointer{}, stopped: map[unsafe.Pointer][]unsafe.Pointer{}}

func allocate[T any](count int) *T {
	return (*T)(C.calloc(C.size_t(count), C.size_t(unsafe.Sizeof(*new(T)))))
}

// child allocates an object which, like all of libibverbs, starts with its context.
func child[T any](context unsafe.Pointer) *T {
	object := allocate[T](1)
	*(*unsafe.Pointer)(unsafe.Pointer(object)) = context
	return object
}

func contextOf(object unsafe.Pointer) unsafe.Pointer { return *(*unsafe.Pointer)(object) }

func newRing[T any](least int) (C.struct_ring, *T) {
	size := 1 << bits.Len(uint(least))
	return C.struct_ring{mask: C.uint32_t(size - 1)}, allocate[T](size)
}

// newEventFD counts events. It is -1 after a failure, which package verbs reports.
func newEventFD() int32 {
	fd, _ := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_SEMAPHORE)
	return int32(fd)
}

func takeEvent(fd int32) bool {
	var one [8]byte
	_, err := unix.Read(int(fd), one[:])
	return err == nil
}

var deviceList = sync.OnceValue(func() **cgo.Device {
	list := allocate[*cgo.Device](1)
	*list = allocate[cgo.Device](1)
	copy((*list).Name[:], Device)
	return list
})

//export nullSucceed
func nullSucceed() C.int { return 0 }

//export nullDevices
func nullDevices(count *C.int) unsafe.Pointer {
	*count = 1
	return unsafe.Pointer(deviceList())
}

//export nullOpen
func nullOpen() unsafe.Pointer {
	context := allocate[cgo.Context](1)
	context.AsyncFD = newEventFD()
	context.SetDataPath(C.null_post_send, C.null_post_srq_recv, C.null_poll_cq, C.null_req_notify_cq)
	return unsafe.Pointer(context)
}

//export nullClose
func nullClose(context unsafe.Pointer) C.int {
	control.Lock()
	defer control.Unlock()
	delete(control.stopped, context)
	_ = unix.Close(int((*cgo.Context)(context).AsyncFD))
	return nullFree(context)
}

//export nullQueryDevice
func nullQueryDevice(context, attr unsafe.Pointer) C.int {
	const plenty, readDepth = 1 << 15, 16
	*(*cgo.DeviceAttr)(attr) = cgo.DeviceAttr{
		Ports: 1, MaxQPWR: plenty, MaxCQE: plenty, MaxSGE: plenty, MaxSRQ: plenty, MaxSRQWR: plenty, MaxSRQSGE: 1,
		MaxQPRdAtom: readDepth, MaxQPInitRdAtom: readDepth,
	}
	return 0
}

//export nullQueryPort
func nullQueryPort(context unsafe.Pointer, port C.int, attr unsafe.Pointer) C.int {
	*(*cgo.PortAttr)(attr) = cgo.PortAttr{
		State: cgo.IBV_PORT_ACTIVE, LinkLayer: cgo.IBV_LINK_LAYER_INFINIBAND, LID: 1, PKeyTableLen: 1,
		MaxMTU: cgo.IBV_MTU_4096, ActiveMTU: cgo.IBV_MTU_4096, MaxMsgSize: 1 << 30,
	}
	return 0
}

//export nullQueryGIDs
func nullQueryGIDs(context, table unsafe.Pointer) C.int {
	*(*cgo.GIDEntry)(table) = cgo.GIDEntry{GID: [16]byte{0xfe, 0x80, 15: 1}, Port: 1, Type: cgo.IBV_GID_TYPE_IB}
	return 1
}

//export nullQueryPKey
func nullQueryPKey(context unsafe.Pointer, port, index C.int, key *C.uint16_t) C.int {
	*key = 0xffff
	return 0
}

//export nullAsyncEvent
func nullAsyncEvent(context, event unsafe.Pointer) C.int {
	control.Lock()
	defer control.Unlock()
	if !takeEvent((*cgo.Context)(context).AsyncFD) {
		return C.int(unix.EAGAIN)
	}
	qps := control.stopped[context]
	*(*uintptr)(event), control.stopped[context] = uintptr(qps[0]), qps[1:]
	(*cgo.AsyncEvent)(event).Type = cgo.IBV_EVENT_QP_LAST_WQE_REACHED
	return 0
}

// nullCreate makes a protection domain in a context, or a region in a domain.
//
//export nullCreate
func nullCreate(parent unsafe.Pointer) unsafe.Pointer {
	return unsafe.Pointer(child[C.verbs_object](parent))
}

//export nullFree
func nullFree(object unsafe.Pointer) C.int {
	C.free(object)
	return 0
}

//export nullCreateChannel
func nullCreateChannel(context unsafe.Pointer) unsafe.Pointer {
	channel := child[cgo.CompChannel](context)
	channel.FD = newEventFD()
	return unsafe.Pointer(channel)
}

//export nullDestroyChannel
func nullDestroyChannel(channel unsafe.Pointer) C.int {
	control.Lock()
	defer control.Unlock()
	delete(control.channels, channel)
	_ = unix.Close(int((*cgo.CompChannel)(channel).FD))
	return nullFree(channel)
}

//export nullCQEvent
func nullCQEvent(channel unsafe.Pointer, cq, tag *C.uintptr_t) C.int {
	control.Lock()
	defer control.Unlock()
	if !takeEvent((*cgo.CompChannel)(channel).FD) {
		return C.int(unix.EAGAIN)
	}
	queue := control.channels[channel]
	*cq, *tag = C.uintptr_t(uintptr(queue)), C.uintptr_t((*cgo.CQ)(queue).Tag)
	return 0
}

//export nullCreateCQ
func nullCreateCQ(context unsafe.Pointer, size C.int, tag C.uintptr_t, channel unsafe.Pointer) unsafe.Pointer {
	control.Lock()
	defer control.Unlock()
	cq := child[C.struct_cq](context)
	cq.ring, cq.entries = newRing[C.struct_wc](int(size))
	if channel != nil {
		cq.fd, control.channels[channel] = C.int((*cgo.CompChannel)(channel).FD), unsafe.Pointer(cq)
	}
	seen := (*cgo.CQ)(unsafe.Pointer(cq))
	seen.Tag, seen.Size = uintptr(tag), int32(size)
	return unsafe.Pointer(cq)
}

//export nullDestroyCQ
func nullDestroyCQ(cq *C.struct_cq) C.int {
	C.free(unsafe.Pointer(cq.entries))
	return nullFree(unsafe.Pointer(cq))
}

//export nullCreateSRQ
func nullCreateSRQ(pd, attr unsafe.Pointer) *C.struct_srq {
	srq := child[C.struct_srq](contextOf(pd))
	srq.ring, srq.posted = newRing[C.struct_receive](int((*cgo.SRQInitAttr)(attr).Attr.MaxWR))
	return srq
}

//export nullDestroySRQ
func nullDestroySRQ(srq *C.struct_srq) C.int {
	C.free(unsafe.Pointer(srq.posted))
	return nullFree(unsafe.Pointer(srq))
}

//export nullCreateQP
func nullCreateQP(pd, attr unsafe.Pointer) *C.struct_qp {
	control.Lock()
	defer control.Unlock()
	qp, init := child[C.struct_qp](contextOf(pd)), (*cgo.QPInitAttr)(attr)
	control.qps = append(control.qps, qp)
	qp.cq, qp.srq = (*C.struct_cq)(unsafe.Pointer(init.SendCQ)), (*C.struct_srq)(unsafe.Pointer(init.SRQ))
	qp.number = C.uint32_t(len(control.qps))
	(*cgo.QP)(unsafe.Pointer(qp)).Number = uint32(qp.number)
	return qp
}

//export nullModifyQP
func nullModifyQP(qp *C.struct_qp, attr unsafe.Pointer) C.int {
	control.Lock()
	defer control.Unlock()
	switch to := (*cgo.QPAttr)(attr); to.State {
	case cgo.IBV_QPS_RTR:
		C.null_aim(qp, control.qps[to.DestQPN-1], 0)
	case cgo.IBV_QPS_ERR:
		C.null_aim(qp, nil, 1)
		if context := contextOf(unsafe.Pointer(qp)); qp.srq != nil {
			control.stopped[context] = append(control.stopped[context], unsafe.Pointer(qp))
			_, _ = unix.Write(int((*cgo.Context)(context).AsyncFD), []byte{1, 7: 0})
		}
	}
	return 0
}

//export nullQueryQP
func nullQueryQP(qp *C.struct_qp, attr unsafe.Pointer) C.int {
	(*cgo.QPAttr)(attr).State = cgo.IBV_QPS_RTS
	if qp.stopped != 0 {
		(*cgo.QPAttr)(attr).State = cgo.IBV_QPS_ERR
	}
	return 0
}

//export nullDestroyQP
func nullDestroyQP(qp *C.struct_qp) C.int {
	C.null_aim(qp, nil, 1)
	return 0
}

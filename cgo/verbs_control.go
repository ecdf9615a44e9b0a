package cgo

import (
	"encoding/binary"
	"os"
	"sync"
	"unsafe"

	"github.com/ibex-rdma/ibex/cgo/internal/direct"
)

var ibv struct {
	getDeviceList, freeDeviceList, openDevice, closeDevice function
	queryDevice, queryPort, queryGIDTable, queryPKey       function
	getAsyncEvent, ackAsyncEvent                           function
	allocPD, deallocPD, regMR, deregMR                     function
	createAH, destroyAH                                    function
	createCompChannel, destroyCompChannel                  function
	createCQ, destroyCQ, getCQEvent, ackCQEvents           function
	createSRQ, modifySRQ, destroySRQ                       function
	createQP, modifyQP, queryQP, destroyQP                 function
}

// LoadVerbs loads libibverbs, of rdma-core 32 or later, the first time that it
// is called.
func LoadVerbs() error { return loadVerbsOnce() }

var loadVerbsOnce = sync.OnceValue(func() error {
	if err := load("libibverbs.so.1", verbSymbols()); err != nil {
		return err
	}
	direct.Prepare()
	// Without this, nothing can be destroyed once its device has been removed.
	return os.Setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1")
})

func verbSymbols() []symbol {
	// Most names also exist at IBVERBS_1.0, with other struct layouts.
	const current = "IBVERBS_1.1"
	return []symbol{
		{&ibv.getDeviceList, "ibv_get_device_list", current},
		{&ibv.freeDeviceList, "ibv_free_device_list", current},
		{&ibv.openDevice, "ibv_open_device", current},
		{&ibv.closeDevice, "ibv_close_device", current},
		{&ibv.queryDevice, "ibv_query_device", current},
		{&ibv.queryPort, "ibv_query_port", current},
		{&ibv.queryGIDTable, "_ibv_query_gid_table", "IBVERBS_1.11"},
		{&ibv.queryPKey, "ibv_query_pkey", current},
		{&ibv.getAsyncEvent, "ibv_get_async_event", current},
		{&ibv.ackAsyncEvent, "ibv_ack_async_event", current},
		{&ibv.allocPD, "ibv_alloc_pd", current},
		{&ibv.deallocPD, "ibv_dealloc_pd", current},
		{&ibv.regMR, "ibv_reg_mr_iova2", "IBVERBS_1.8"},
		{&ibv.deregMR, "ibv_dereg_mr", current},
		{&ibv.createAH, "ibv_create_ah", current},
		{&ibv.destroyAH, "ibv_destroy_ah", current},
		{&ibv.createCompChannel, "ibv_create_comp_channel", "IBVERBS_1.0"},
		{&ibv.destroyCompChannel, "ibv_destroy_comp_channel", "IBVERBS_1.0"},
		{&ibv.createCQ, "ibv_create_cq", current},
		{&ibv.destroyCQ, "ibv_destroy_cq", current},
		{&ibv.getCQEvent, "ibv_get_cq_event", current},
		{&ibv.ackCQEvents, "ibv_ack_cq_events", current},
		{&ibv.createSRQ, "ibv_create_srq", current},
		{&ibv.modifySRQ, "ibv_modify_srq", current},
		{&ibv.destroySRQ, "ibv_destroy_srq", current},
		{&ibv.createQP, "ibv_create_qp", current},
		{&ibv.modifyQP, "ibv_modify_qp", current},
		{&ibv.queryQP, "ibv_query_qp", current},
		{&ibv.destroyQP, "ibv_destroy_qp", current},
	}
}

// WithDevices calls use with the device list, which is valid until use returns.
func WithDevices(use func([]*Device)) error {
	var count int32
	list, err := ibv.getDeviceList.object(uintptr(unsafe.Pointer(&count)))
	if err != nil {
		return err
	}
	use(unsafe.Slice((**Device)(list), count))
	ibv.freeDeviceList.void(uintptr(list), 0)
	return nil
}

// Open calls ibv_open_device.
func (d *Device) Open() (*Context, error) {
	return typed[Context](ibv.openDevice.object(uintptr(unsafe.Pointer(d))))
}

// Close calls ibv_close_device.
func (c *Context) Close() error { return ibv.closeDevice.status(uintptr(unsafe.Pointer(c))) }

// QueryDevice calls ibv_query_device.
func (c *Context) QueryDevice(attr *DeviceAttr) error {
	return ibv.queryDevice.status(uintptr(unsafe.Pointer(c)), uintptr(unsafe.Pointer(attr)))
}

// QueryPort calls ibv_query_port.
func (c *Context) QueryPort(port uint8, attr *PortAttr) error {
	return ibv.queryPort.status(uintptr(unsafe.Pointer(c)), uintptr(port), uintptr(unsafe.Pointer(attr)))
}

// QueryGIDTable returns the valid GIDs of all ports.
func (c *Context) QueryGIDTable() ([]GIDEntry, error) {
	// The kernel's interface gives the buffer's length 16 bits.
	const entrySize = unsafe.Sizeof(GIDEntry{})
	entries := make([]GIDEntry, (1<<16-1)/entrySize)
	count, err := ibv.queryGIDTable.count(uintptr(unsafe.Pointer(c)), uintptr(unsafe.Pointer(&entries[0])), uintptr(len(entries)), 0, entrySize)
	return entries[:count], err
}

// QueryPKey calls ibv_query_pkey, and returns the key in host order.
func (c *Context) QueryPKey(port uint8, index int) (uint16, error) {
	var key [2]byte
	err := ibv.queryPKey.status(uintptr(unsafe.Pointer(c)), uintptr(port), uintptr(index), uintptr(unsafe.Pointer(&key)))
	return binary.BigEndian.Uint16(key[:]), err
}

// GetAsyncEvent calls ibv_get_async_event. The object that the event names
// cannot be destroyed until the event has been acknowledged.
func (c *Context) GetAsyncEvent(event *AsyncEvent) error {
	return ibv.getAsyncEvent.status3(uintptr(unsafe.Pointer(c)), uintptr(unsafe.Pointer(event)), 0)
}

// Ack calls ibv_ack_async_event.
func (e *AsyncEvent) Ack() { ibv.ackAsyncEvent.void(uintptr(unsafe.Pointer(e)), 0) }

// CQ is the element of an event about a CQ.
func (e *AsyncEvent) CQ() *CQ { return *(**CQ)(unsafe.Pointer(&e.element)) }

// QP is the element of an event about a QP.
func (e *AsyncEvent) QP() *QP { return *(**QP)(unsafe.Pointer(&e.element)) }

// SRQ is the element of an event about an SRQ.
func (e *AsyncEvent) SRQ() *SRQ { return *(**SRQ)(unsafe.Pointer(&e.element)) }

// Port is the element of an event about a port.
func (e *AsyncEvent) Port() uint8 { return uint8(*(*int32)(unsafe.Pointer(&e.element))) }

// AllocPD calls ibv_alloc_pd.
func (c *Context) AllocPD() (*PD, error) {
	return typed[PD](ibv.allocPD.object(uintptr(unsafe.Pointer(c))))
}

// Dealloc calls ibv_dealloc_pd.
func (pd *PD) Dealloc() error { return ibv.deallocPD.status(uintptr(unsafe.Pointer(pd))) }

// RegMR registers memory, which the caller keeps pinned until Dereg. Unlike
// ibv_reg_mr, the symbol used drops optional flags that the kernel lacks.
func (pd *PD) RegMR(addr, length uint64, access uint32) (*MR, error) {
	return typed[MR](ibv.regMR.object(uintptr(unsafe.Pointer(pd)), uintptr(addr), uintptr(length), uintptr(addr), uintptr(access)))
}

// Dereg calls ibv_dereg_mr.
func (mr *MR) Dereg() error { return ibv.deregMR.status(uintptr(unsafe.Pointer(mr))) }

// CreateAH calls ibv_create_ah.
func (pd *PD) CreateAH(attr *AHAttr) (*AH, error) {
	return typed[AH](ibv.createAH.object(uintptr(unsafe.Pointer(pd)), uintptr(unsafe.Pointer(attr))))
}

// Destroy calls ibv_destroy_ah.
func (ah *AH) Destroy() error { return ibv.destroyAH.status(uintptr(unsafe.Pointer(ah))) }

// CreateCompChannel calls ibv_create_comp_channel.
func (c *Context) CreateCompChannel() (*CompChannel, error) {
	return typed[CompChannel](ibv.createCompChannel.object(uintptr(unsafe.Pointer(c))))
}

// Destroy calls ibv_destroy_comp_channel.
func (ch *CompChannel) Destroy() error {
	return ibv.destroyCompChannel.status(uintptr(unsafe.Pointer(ch)))
}

// CQEvent receives the results of ibv_get_cq_event. A caller keeps one, so
// that taking an event allocates nothing.
type CQEvent struct{ cq, tag uintptr }

// TakeEvent gets and acknowledges an event, and returns the tag of its CQ.
func (ch *CompChannel) TakeEvent(event *CQEvent) (tag uintptr, err error) {
	err = ibv.getCQEvent.status3(uintptr(unsafe.Pointer(ch)), uintptr(unsafe.Pointer(&event.cq)), uintptr(unsafe.Pointer(&event.tag)))
	if err != nil {
		return 0, err
	}
	ibv.ackCQEvents.void(event.cq, 1)
	return event.tag, nil
}

// CreateCQ calls ibv_create_cq. The channel may be nil.
func (c *Context) CreateCQ(size int, tag uintptr, channel *CompChannel, vector int) (*CQ, error) {
	return typed[CQ](ibv.createCQ.object(uintptr(unsafe.Pointer(c)), uintptr(size), tag, uintptr(unsafe.Pointer(channel)), uintptr(vector)))
}

// Destroy calls ibv_destroy_cq.
func (cq *CQ) Destroy() error { return ibv.destroyCQ.status(uintptr(unsafe.Pointer(cq))) }

// CreateSRQ calls ibv_create_srq, which writes the sizes granted to attr.
func (pd *PD) CreateSRQ(attr *SRQInitAttr) (*SRQ, error) {
	return typed[SRQ](ibv.createSRQ.object(uintptr(unsafe.Pointer(pd)), uintptr(unsafe.Pointer(attr))))
}

// Modify calls ibv_modify_srq.
func (srq *SRQ) Modify(attr *SRQAttr, mask int) error {
	return ibv.modifySRQ.status(uintptr(unsafe.Pointer(srq)), uintptr(unsafe.Pointer(attr)), uintptr(mask))
}

// Destroy calls ibv_destroy_srq.
func (srq *SRQ) Destroy() error { return ibv.destroySRQ.status(uintptr(unsafe.Pointer(srq))) }

// CreateQP calls ibv_create_qp, which writes the sizes granted to attr.
func (pd *PD) CreateQP(attr *QPInitAttr) (*QP, error) {
	return typed[QP](ibv.createQP.object(uintptr(unsafe.Pointer(pd)), uintptr(unsafe.Pointer(attr))))
}

// Modify calls ibv_modify_qp.
func (qp *QP) Modify(attr *QPAttr, mask int) error {
	return ibv.modifyQP.status(uintptr(unsafe.Pointer(qp)), uintptr(unsafe.Pointer(attr)), uintptr(mask))
}

// Query calls ibv_query_qp.
func (qp *QP) Query(attr *QPAttr, mask int) error {
	var created QPInitAttr
	return ibv.queryQP.status(uintptr(unsafe.Pointer(qp)), uintptr(unsafe.Pointer(attr)), uintptr(mask), uintptr(unsafe.Pointer(&created)))
}

// Destroy calls ibv_destroy_qp.
func (qp *QP) Destroy() error { return ibv.destroyQP.status(uintptr(unsafe.Pointer(qp))) }

func typed[T any](object unsafe.Pointer, err error) (*T, error) { return (*T)(object), err }

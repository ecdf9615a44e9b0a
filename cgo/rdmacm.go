package cgo

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

var cm struct {
	createChannel, destroyChannel, getEvent, ackEvent function
	createID, destroyID, migrateID, setOption         function
	bindAddr, listen, resolveAddr, resolveRoute       function
	initQPAttr, connect, establish, accept, reject    function
}

// LoadCM loads librdmacm the first time that it is called. [LoadVerbs] must
// have succeeded.
func LoadCM() error { return loadCMOnce() }

var loadCMOnce = sync.OnceValue(func() error {
	const first, ownQP = "RDMACM_1.0", "RDMACM_1.2"
	return load("librdmacm.so.1", []symbol{
		{&cm.createChannel, "rdma_create_event_channel", first},
		{&cm.destroyChannel, "rdma_destroy_event_channel", first},
		{&cm.getEvent, "rdma_get_cm_event", first},
		{&cm.ackEvent, "rdma_ack_cm_event", first},
		{&cm.createID, "rdma_create_id", first},
		{&cm.destroyID, "rdma_destroy_id", first},
		{&cm.migrateID, "rdma_migrate_id", first},
		{&cm.setOption, "rdma_set_option", first},
		{&cm.bindAddr, "rdma_bind_addr", first},
		{&cm.listen, "rdma_listen", first},
		{&cm.resolveAddr, "rdma_resolve_addr", first},
		{&cm.resolveRoute, "rdma_resolve_route", first},
		{&cm.initQPAttr, "rdma_init_qp_attr", ownQP},
		{&cm.connect, "rdma_connect", first},
		{&cm.establish, "rdma_establish", ownQP},
		{&cm.accept, "rdma_accept", first},
		{&cm.reject, "rdma_reject", first},
	})
})

// CreateCMChannel calls rdma_create_event_channel.
func CreateCMChannel() (*CMChannel, error) { return typed[CMChannel](cm.createChannel.object()) }

// Destroy calls rdma_destroy_event_channel.
func (ch *CMChannel) Destroy() { cm.destroyChannel.void(uintptr(unsafe.Pointer(ch)), 0) }

// CMEvent is a copy of an event.
type CMEvent struct {
	Kind   uint32
	Status int32 // a negated error number, or the transport's reason for a rejection
	ID     *CMID // for a request, a new one that the caller must destroy
	Data   []byte
	// The peer's read depths, already turned round to this end's point of view.
	ResponderResources, InitiatorDepth uint8
}

// TakeEvent gets an event, copies it and acknowledges it.
func (ch *CMChannel) TakeEvent() (CMEvent, error) {
	var raw *cmEvent
	if err := cm.getEvent.status(uintptr(unsafe.Pointer(ch)), uintptr(unsafe.Pointer(&raw))); err != nil {
		return CMEvent{}, err
	}
	event := CMEvent{
		Kind: raw.kind, Status: raw.status, ID: raw.id,
		Data:               bytes.Clone(unsafe.Slice(raw.params.data, raw.params.dataLength)),
		ResponderResources: raw.params.ResponderResources, InitiatorDepth: raw.params.InitiatorDepth,
	}
	return event, cm.ackEvent.status(uintptr(unsafe.Pointer(raw)))
}

// CreateID calls rdma_create_id, for a reliable connection.
func (ch *CMChannel) CreateID() (*CMID, error) {
	var id *CMID
	err := cm.createID.status(uintptr(unsafe.Pointer(ch)), uintptr(unsafe.Pointer(&id)), 0, RDMA_PS_TCP)
	return id, err
}

// Destroy calls rdma_destroy_id, which also disconnects or rejects.
func (id *CMID) Destroy() error { return cm.destroyID.status(uintptr(unsafe.Pointer(id))) }

// Migrate calls rdma_migrate_id.
func (id *CMID) Migrate(to *CMChannel) error {
	return cm.migrateID.status(uintptr(unsafe.Pointer(id)), uintptr(unsafe.Pointer(to)))
}

// Device is nil until an address has tied the ID to one.
func (id *CMID) Device() *Device {
	if id.context == nil {
		return nil
	}
	return (*Device)(unsafe.Pointer(id.context.device))
}

// SourcePort is the port number that the ID is bound to.
func (id *CMID) SourcePort() uint16 { return binary.BigEndian.Uint16(id.source[2:]) }

// SetTOS sets the type of service of the route that is resolved next.
func (id *CMID) SetTOS(tos uint8) error {
	return cm.setOption.status(uintptr(unsafe.Pointer(id)), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, uintptr(unsafe.Pointer(&tos)), 1)
}

// Bind calls rdma_bind_addr.
func (id *CMID) Bind(address netip.AddrPort) error {
	return cm.bindAddr.status(uintptr(unsafe.Pointer(id)), uintptr(sockaddr(address)))
}

// Listen calls rdma_listen, with the system's largest backlog.
func (id *CMID) Listen() error { return cm.listen.status(uintptr(unsafe.Pointer(id)), 0) }

// ResolveAddr calls rdma_resolve_addr.
func (id *CMID) ResolveAddr(address netip.AddrPort, timeout time.Duration) error {
	return cm.resolveAddr.status(uintptr(unsafe.Pointer(id)), 0, uintptr(sockaddr(address)), uintptr(timeout.Milliseconds()))
}

// ResolveRoute calls rdma_resolve_route.
func (id *CMID) ResolveRoute(timeout time.Duration) error {
	return cm.resolveRoute.status(uintptr(unsafe.Pointer(id)), uintptr(timeout.Milliseconds()))
}

// QPAttr fills in what takes a QP to attr.State, and returns its mask.
func (id *CMID) QPAttr(attr *QPAttr) (int, error) {
	var mask int32
	err := cm.initQPAttr.status(uintptr(unsafe.Pointer(id)), uintptr(unsafe.Pointer(attr)), uintptr(unsafe.Pointer(&mask)))
	return int(mask), err
}

// Connect calls rdma_connect, with at most 255 bytes of private data.
func (id *CMID) Connect(params CMParams, data []byte) error {
	return id.offer(cm.connect, params, data)
}

// Accept calls rdma_accept, with at most 255 bytes of private data.
func (id *CMID) Accept(params CMParams, data []byte) error { return id.offer(cm.accept, params, data) }

func (id *CMID) offer(fn function, params CMParams, data []byte) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	if len(data) > 0 {
		params.data, params.dataLength = &data[0], uint8(len(data))
		pinner.Pin(params.data)
	}
	return fn.status(uintptr(unsafe.Pointer(id)), uintptr(unsafe.Pointer(&params)))
}

// Establish calls rdma_establish.
func (id *CMID) Establish() error { return cm.establish.status(uintptr(unsafe.Pointer(id))) }

// Reject calls rdma_reject, with no private data.
func (id *CMID) Reject() error { return cm.reject.status(uintptr(unsafe.Pointer(id)), 0, 0) }

func sockaddr(address netip.AddrPort) unsafe.Pointer {
	port := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, address.Port()))
	if ip := address.Addr().Unmap(); ip.Is4() {
		return unsafe.Pointer(&unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: ip.As4()})
	}
	return unsafe.Pointer(&unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: port, Addr: address.Addr().As16()})
}

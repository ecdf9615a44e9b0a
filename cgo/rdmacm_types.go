package cgo

// The structures of rdma_cma.h, annotated as in verbs_types.go.

// CMChannel is a queue of connection events.
//
//abi:type struct rdma_event_channel
type CMChannel struct {
	FD int32 `c:"fd"`
}

// CMID is a listener, or one end of a connection.
//
//abi:prefix struct rdma_cm_id
type CMID struct {
	context *cmContext `c:"verbs"`
	_       [3]uintptr
	source  [128]byte `c:"route.addr.src_storage"`
	_       [23]uint64
	_       uint32
	Port    uint8 `c:"port_num"`
}

// cmContext is a device that librdmacm has opened for itself.
//
//abi:prefix struct ibv_context
type cmContext struct {
	device *byte `c:"device"`
}

// CMParams is what one end tells the other while connecting.
//
//abi:type struct rdma_conn_param
type CMParams struct {
	data               *byte `c:"private_data"`
	dataLength         uint8 `c:"private_data_len"`
	ResponderResources uint8 `c:"responder_resources"`
	InitiatorDepth     uint8 `c:"initiator_depth"`
	_                  uint8
	RetryCount         uint8  `c:"retry_count"`
	RNRRetry           uint8  `c:"rnr_retry_count"`
	SRQ                bool   `c:"srq"`
	QPN                uint32 `c:"qp_num"`
}

// cmEvent is an event that has not been acknowledged.
//
//abi:prefix struct rdma_cm_event
type cmEvent struct {
	id     *CMID `c:"id"`
	_      uintptr
	kind   uint32   `c:"event"`
	status int32    `c:"status"`
	params CMParams `c:"param.conn"`
}

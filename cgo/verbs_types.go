package cgo

// The structures of verbs.h. An abi:type directive names the C type that a
// struct mirrors in full, abi:prefix one of which it mirrors only the start and
// which only C allocates. Each tag names the C member. The ABI test reads all
// three from this file.

// Device is an entry of the device list.
//
//abi:prefix struct ibv_device
type Device struct {
	_         [2]uintptr
	_         int32
	Transport int32    `c:"transport_type"`
	Name      [64]byte `c:"name"`
}

// Context is an open device. The data path has no symbols: it is reached
// through the provider's table of functions here.
//
//abi:prefix struct ibv_context
type Context struct {
	_           [12]uintptr
	pollCQ      uintptr `c:"ops.poll_cq"`
	reqNotifyCQ uintptr `c:"ops.req_notify_cq"`
	_           [7]uintptr
	postSRQRecv uintptr `c:"ops.post_srq_recv"`
	_           [4]uintptr
	postSend    uintptr `c:"ops.post_send"`
	postRecv    uintptr `c:"ops.post_recv"`
	_           [5]uintptr
	_           int32
	AsyncFD     int32 `c:"async_fd"`
	CompVectors int32 `c:"num_comp_vectors"`
}

// DeviceAttr holds a device's limits.
//
//abi:type struct ibv_device_attr
type DeviceAttr struct {
	Firmware        [64]byte `c:"fw_ver"`
	NodeGUID        [8]byte  `c:"node_guid"`
	_               uint64
	MaxMRSize       uint64 `c:"max_mr_size"`
	_               uint64
	VendorID        uint32 `c:"vendor_id"`
	VendorPartID    uint32 `c:"vendor_part_id"`
	_               uint32
	MaxQP           int32 `c:"max_qp"`
	MaxQPWR         int32 `c:"max_qp_wr"`
	_               uint32
	MaxSGE          int32 `c:"max_sge"`
	MaxSGERead      int32 `c:"max_sge_rd"`
	MaxCQ           int32 `c:"max_cq"`
	MaxCQE          int32 `c:"max_cqe"`
	MaxMR           int32 `c:"max_mr"`
	MaxPD           int32 `c:"max_pd"`
	MaxQPRdAtom     int32 `c:"max_qp_rd_atom"`
	_               [2]int32
	MaxQPInitRdAtom int32 `c:"max_qp_init_rd_atom"`
	_               int32
	AtomicCap       uint32 `c:"atomic_cap"`
	_               [8]int32
	MaxAH           int32 `c:"max_ah"`
	_               [2]int32
	MaxSRQ          int32 `c:"max_srq"`
	MaxSRQWR        int32 `c:"max_srq_wr"`
	MaxSRQSGE       int32 `c:"max_srq_sge"`
	_               [3]uint8
	Ports           uint8 `c:"phys_port_cnt"`
}

// PortAttr holds what the ibv_query_port symbol fills in. The C struct has
// grown between releases, but that symbol writes no further than flags.
//
//abi:prefix struct ibv_port_attr
type PortAttr struct {
	State        uint32 `c:"state"`
	MaxMTU       uint32 `c:"max_mtu"`
	ActiveMTU    uint32 `c:"active_mtu"`
	_            [2]uint32
	MaxMsgSize   uint32 `c:"max_msg_sz"`
	_            [2]uint32
	PKeyTableLen uint16 `c:"pkey_tbl_len"`
	LID          uint16 `c:"lid"`
	_            [10]uint8
	LinkLayer    uint8 `c:"link_layer"`
	Flags        uint8 `c:"flags"`
	_            [16]uint8
}

// GIDEntry is a valid entry of a GID table.
//
//abi:type struct ibv_gid_entry
type GIDEntry struct {
	_       [0]uint64
	GID     [16]byte `c:"gid"`
	Index   uint32   `c:"gid_index"`
	Port    uint32   `c:"port_num"`
	Type    uint32   `c:"gid_type"`
	IfIndex uint32   `c:"ndev_ifindex"`
}

// AsyncEvent is an event whose element is a pointer or a port number.
//
//abi:type struct ibv_async_event
type AsyncEvent struct {
	element uintptr `c:"element"`
	Type    uint32  `c:"event_type"`
}

// PD is a protection domain.
//
//abi:prefix struct ibv_pd
type PD struct{ _ uintptr }

// AH is an address handle.
//
//abi:prefix struct ibv_ah
type AH struct{ _ uintptr }

// MR is a memory region.
//
//abi:prefix struct ibv_mr
type MR struct {
	_    [4]uintptr
	_    uint32
	LKey uint32 `c:"lkey"`
	RKey uint32 `c:"rkey"`
}

// CompChannel is a completion channel.
//
//abi:prefix struct ibv_comp_channel
type CompChannel struct {
	_  uintptr
	FD int32 `c:"fd"`
}

// CQ is a completion queue.
//
//abi:prefix struct ibv_cq
type CQ struct {
	context *Context `c:"context"`
	_       uintptr
	Tag     uintptr `c:"cq_context"`
	_       uint32
	Size    int32 `c:"cqe"`
}

// SRQ is a shared receive queue.
//
//abi:prefix struct ibv_srq
type SRQ struct {
	context *Context `c:"context"`
	Tag     uintptr  `c:"srq_context"`
}

// SRQAttr holds an SRQ's sizes and its low-water mark.
//
//abi:type struct ibv_srq_attr
type SRQAttr struct {
	MaxWR  uint32 `c:"max_wr"`
	MaxSGE uint32 `c:"max_sge"`
	Limit  uint32 `c:"srq_limit"`
}

// SRQInitAttr describes an SRQ to create.
//
//abi:type struct ibv_srq_init_attr
type SRQInitAttr struct {
	Tag  uintptr `c:"srq_context"`
	Attr SRQAttr `c:"attr"`
}

// QP is a queue pair.
//
//abi:prefix struct ibv_qp
type QP struct {
	context *Context `c:"context"`
	_       [5]uintptr
	_       uint32
	Number  uint32 `c:"qp_num"`
}

// QPCap holds a QP's sizes.
//
//abi:type struct ibv_qp_cap
type QPCap struct {
	MaxSendWR  uint32 `c:"max_send_wr"`
	MaxRecvWR  uint32 `c:"max_recv_wr"`
	MaxSendSGE uint32 `c:"max_send_sge"`
	MaxRecvSGE uint32 `c:"max_recv_sge"`
	MaxInline  uint32 `c:"max_inline_data"`
}

// QPInitAttr describes a QP to create.
//
//abi:type struct ibv_qp_init_attr
type QPInitAttr struct {
	_         uintptr
	SendCQ    *CQ    `c:"send_cq"`
	RecvCQ    *CQ    `c:"recv_cq"`
	SRQ       *SRQ   `c:"srq"`
	Cap       QPCap  `c:"cap"`
	Type      uint32 `c:"qp_type"`
	SignalAll int32  `c:"sq_sig_all"`
}

// AHAttr is an address vector.
//
//abi:type struct ibv_ah_attr
type AHAttr struct {
	_            [0]uint64
	DestGID      [16]byte `c:"grh.dgid"`
	FlowLabel    uint32   `c:"grh.flow_label"`
	SourceGID    uint8    `c:"grh.sgid_index"`
	HopLimit     uint8    `c:"grh.hop_limit"`
	TrafficClass uint8    `c:"grh.traffic_class"`
	_            uint8
	DestLID      uint16 `c:"dlid"`
	SL           uint8  `c:"sl"`
	_            [2]uint8
	IsGlobal     uint8 `c:"is_global"`
	Port         uint8 `c:"port_num"`
}

// QPAttr holds the attributes that a mask selects.
//
//abi:type struct ibv_qp_attr
type QPAttr struct {
	State           uint32 `c:"qp_state"`
	_               uint32
	PathMTU         uint32 `c:"path_mtu"`
	_               uint32
	QKey            uint32 `c:"qkey"`
	RecvPSN         uint32 `c:"rq_psn"`
	SendPSN         uint32 `c:"sq_psn"`
	DestQPN         uint32 `c:"dest_qp_num"`
	Access          uint32 `c:"qp_access_flags"`
	_               QPCap
	Path            AHAttr `c:"ah_attr"`
	_               AHAttr
	PKeyIndex       uint16 `c:"pkey_index"`
	_               [4]uint8
	MaxRdAtomic     uint8 `c:"max_rd_atomic"`
	MaxDestRdAtomic uint8 `c:"max_dest_rd_atomic"`
	MinRNRTimer     uint8 `c:"min_rnr_timer"`
	Port            uint8 `c:"port_num"`
	Timeout         uint8 `c:"timeout"`
	RetryCount      uint8 `c:"retry_cnt"`
	RNRRetry        uint8 `c:"rnr_retry"`
	_               [2]uint8
	_               uint32
}

// SGE is a scatter/gather element.
//
//abi:type struct ibv_sge
type SGE struct {
	Addr   uint64 `c:"addr"`
	Length uint32 `c:"length"`
	LKey   uint32 `c:"lkey"`
}

// RecvWR is a receive request. Like those of SendWR, its links
// are integers, so that an array of requests holds no Go pointers.
//
//abi:type struct ibv_recv_wr
type RecvWR struct {
	ID     uint64  `c:"wr_id"`
	next   uintptr `c:"next"`
	sgList uintptr `c:"sg_list"`
	numSGE int32   `c:"num_sge"`
}

// SendWR is a send request.
//
//abi:type struct ibv_send_wr
type SendWR struct {
	ID     uint64    `c:"wr_id"`
	next   uintptr   `c:"next"`
	sgList uintptr   `c:"sg_list"`
	numSGE int32     `c:"num_sge"`
	Opcode uint32    `c:"opcode"`
	Flags  uint32    `c:"send_flags"`
	Imm    [4]byte   `c:"imm_data"`
	target [4]uint64 `c:"wr"`
	_      [7]uint64
}

// RDMATarget is the target of a read or write.
//
//abi:type __typeof__(((struct ibv_send_wr *)0)->wr.rdma)
type RDMATarget struct {
	Addr uint64 `c:"remote_addr"`
	RKey uint32 `c:"rkey"`
}

// AtomicTarget is the target of an atomic, with its operands.
//
//abi:type __typeof__(((struct ibv_send_wr *)0)->wr.atomic)
type AtomicTarget struct {
	Addr       uint64 `c:"remote_addr"`
	CompareAdd uint64 `c:"compare_add"`
	Swap       uint64 `c:"swap"`
	RKey       uint32 `c:"rkey"`
}

// udTarget is the target of a datagram.
//
//abi:type __typeof__(((struct ibv_send_wr *)0)->wr.ud)
type udTarget struct {
	AH   uintptr `c:"ah"`
	QPN  uint32  `c:"remote_qpn"`
	QKey uint32  `c:"remote_qkey"`
}

// WC is a work completion.
//
//abi:type struct ibv_wc
type WC struct {
	ID        uint64  `c:"wr_id"`
	Status    uint32  `c:"status"`
	Opcode    uint32  `c:"opcode"`
	VendorErr uint32  `c:"vendor_err"`
	Bytes     uint32  `c:"byte_len"`
	Imm       [4]byte `c:"imm_data"`
	QPN       uint32  `c:"qp_num"`
	SourceQPN uint32  `c:"src_qp"`
	Flags     uint32  `c:"wc_flags"`
	PKeyIndex uint16  `c:"pkey_index"`
	SourceLID uint16  `c:"slid"`
	SL        uint8   `c:"sl"`
}

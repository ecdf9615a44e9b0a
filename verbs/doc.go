// Package verbs gives Go programs the RDMA verbs: devices, memory regions,
// completion queues and queue pairs, over InfiniBand or RoCE. It loads
// libibverbs at run time and needs nothing else from ibex.
//
// # Ownership
//
// Every object is safe for concurrent use. Closing one first closes those that
// depend on it, so any order works, and closing the [Device] releases
// everything. Closing twice does nothing; using a closed object gives
// [ErrClosed]. Nothing is closed by the garbage collector, since an adapter may
// be using memory that Go believes unreachable.
//
// # The data path
//
// [QP.PostSend], [QP.PostRecv], [SRQ.PostRecv] and [CQ.Poll] work on batches in
// slices that the caller owns. Each takes one lock, of that queue alone, and
// crosses into C once. None allocates, except that a queue's work space grows
// the first time it sees a longer chain.
//
// Work requests, completions, attributes and events are plain data, which code
// can build and read without a device.
package verbs

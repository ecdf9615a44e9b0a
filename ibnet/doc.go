// Package ibnet gives a [net.Conn] over RDMA, or over shared memory within a host,
// so that net/http, gRPC or crypto/tls moves with one line at each end.
//
// Addresses are TCP addresses. A TCP connection starts each ibnet connection and
// watches the peer's life, and the bytes take the best link that both ends have.
// Both ends must use ibnet. The IBEX_* settings apply; no job or launcher is needed.
//
// A peer need not be trusted: it gets no key to any memory, and can make this
// process hold at most 1 MiB of unread bytes for each connection. Nothing is
// encrypted, so use crypto/tls where TCP would need it.
package ibnet

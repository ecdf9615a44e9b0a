// Package null is an RDMA adapter that costs next to nothing, so that a benchmark
// over it shows what ibex itself would cost on hardware:
//
//	go test ./cgo/null -run '^$' -bench .
//
// It takes the place of libibverbs, so every layer above runs unchanged. The data
// path is C, in which a post copies its payload and queues the completions at
// once. The control path is Go. It joins only queue pairs of one process, takes
// receives only through shared queues, has no atomics, and checks neither keys nor
// queue depths: package qp/fake is the adapter that finds mistakes.
package null

// Package session sends tagged messages between the processes of a job, over
// RDMA, shared memory or TCP. It follows MPI's session model, and defines what
// MPI leaves open.
//
// A program opens a [Session], takes a communicator ([Comm]) from it, exchanges
// messages, and ends with [Session.Finalize] or [Session.Free]. Any []byte may
// be sent or received into, and every method may be called from any goroutine.
//
// Every blocking call takes a context. When a blocking send or receive returns,
// for whatever reason, its buffer is the caller's again.
package session

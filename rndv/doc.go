// Package rndv is the message protocol, written once for every link: matching,
// packing, eager and rendezvous transfer, cancellation, progress and closing.
// It is a building block, not a stable API; package session is its face.
//
// An [Engine] serves one session. It has a peer for each process that it talks
// to, a [Context] for each communicator, and a channel for each pair of the two
// that is in use. Every operation in flight is an op in the request table.
//
// # Locking
//
// One lock guards the engine and its links. Exported functions take it, and
// unexported ones expect it unless they say otherwise.
//
// # Progress
//
// A pass has two halves. First the links are polled; their events only change
// state and queue work, since a sink may not call its link. Then each peer with
// queued work is pumped, which turns that work into frames and transfers.
// Replies to a batch of events therefore share frames with no further effort.
package rndv

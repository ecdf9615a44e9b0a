// Package qp is the rc link: frames and transfers over reliable connected queue
// pairs, on InfiniBand or RoCE. It is a building block, not a stable API.
//
// A link holds a domain for each device in use, with the protection domain and
// the registration cache. A domain holds hubs, each a completion queue and the
// buffers that its connections share. A connection is one queue pair, and a
// lane: a second one, for accesses to exposed memory. Domains and hubs are made
// by the first connection or exposure that needs them, and go with the last.
//
// The engine's lock guards all of it. Connect takes that lock for its short
// steps, and so do the goroutine that reads a device's events, the one that
// activates a new lane, and two timers.
package qp

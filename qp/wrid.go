package qp

import "github.com/ibex-rdma/ibex/verbs"

// kind says what a work request was, since a failed completion does not.
type kind uint8

const (
	kindSharedRecv kind = iota + 1 // belongs to the hub, not to a connection
	kindRecv
	kindSend
	kindRead
	kindWrite
	kindProbe
	kindMarker
	kindAccess // on a lane
)

// workID is a wr_id: from the top, 4 bits of kind, 12 of the connection's seat,
// 32 of its generation, and 16 that number a receive buffer or a send request.
// rxe leaves completions behind when a QP is destroyed, and the generation
// keeps them from the seat's next connection.
type workID verbs.WRID

const maxSeats = 1 << 12

// ownerID returns the part of a workID that all of a connection's requests share.
func ownerID(seat int, generation uint32) workID { return workID(seat)<<48 | workID(generation)<<16 }

func (id workID) with(k kind, number uint16) verbs.WRID {
	return verbs.WRID(id | workID(k)<<60 | workID(number))
}

func (id workID) kind() kind     { return kind(id >> 60) }
func (id workID) seat() int      { return int(id >> 48 % maxSeats) }
func (id workID) owner() workID  { return ownerID(id.seat(), uint32(id>>16)) }
func (id workID) number() uint16 { return uint16(id) }

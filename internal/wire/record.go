// Package wire defines the bytes that two engines exchange: records packed into
// a link's frames, and signals on the control channel. Integers are
// little-endian. Parsers check shape only; the engine checks meaning.
package wire

import (
	"encoding/binary"
	"errors"
)

var le = binary.LittleEndian

// ErrMalformed reports bytes that no engine would have written.
var ErrMalformed = errors.New("malformed frame")

// Kind says what a record means, and so what its Word and body hold.
type Kind uint8

// The kinds of record. "Send" and "receive" are request handles, which mean
// something only to the engine that issued them.
const (
	Eager   Kind = iota + 1 // Channel; Word: tag; body: the message
	Offer                   // Channel; Word: tag; body: Transfer with the send and its size
	Retract                 // Word: send. The sender gives up an offer that it has not committed.
	Refuse                  // Word: send. No receive will ever take the offer.
	Claim                   // Word: send; body: Transfer with the receive, the bytes wanted and where to write them
	Commit                  // Word: receive; body: Transfer with the bytes to read, and from where
	Data                    // Word: receive; body: the next bytes of the part that is not read
	Written                 // Word: receive. The part that is not read has been written.
	Finish                  // Word: send or flush. The receiver is done with it.
	Credit                  // Word: bytes of eager credit that come back
	Flush                   // Word: flush. Asks for a Finish, which proves that all before it arrived.
	Bind                    // Channel; body: Name. Gives a number to a communicator, from here on.
	Revoke                  // Channel; Word: the first collective that fails; body: Fault

	// Remote memory. Each of the first four gets an Answer, in order.
	Get         // body: Ask
	Put         // body: Ask, then the bytes
	Add         // body: Ask
	CompareSwap // body: Ask
	Answer      // Word: Verdict; body: what a Get or an atomic that was served has read
	Mend        // body: a note from the sender's link to the receiver's
)

// Channel is the sender's number for a communicator on one connection.
type Channel uint32

// Header starts every record: kind (1 byte), body length (3), channel (4), word (8).
type Header struct {
	Kind    Kind
	Channel Channel
	Word    uint64
}

// Sizes in bytes.
const (
	HeaderSize = 16
	MaxBody    = 1<<24 - 1
)

// Put writes h at the start of dst, for a body of the given length.
func (h Header) Put(dst []byte, body int) {
	_ = dst[HeaderSize-1]
	le.PutUint64(dst, uint64(h.Kind)|uint64(body)<<8|uint64(h.Channel)<<32)
	le.PutUint64(dst[8:], h.Word)
}

// Append adds a whole record to dst.
func (h Header) Append(dst, body []byte) []byte {
	var header [HeaderSize]byte
	h.Put(header[:], len(body))
	return append(append(dst, header[:]...), body...)
}

// Peek parses the header of the first record in frame. size counts header and
// body, and is 0 if the record is cut short. Each byte is read once, since the
// peer may still be able to change it.
func Peek(frame []byte) (h Header, size int) {
	if len(frame) < HeaderSize {
		return h, 0
	}
	first := le.Uint64(frame)
	size = HeaderSize + int(uint32(first)>>8)
	if size > len(frame) {
		return h, 0
	}
	return Header{Kind(first), Channel(first >> 32), le.Uint64(frame[8:])}, size
}

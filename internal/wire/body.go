package wire

import (
	"math"
	"strings"
)

// Access says how the two ends can move a buffer's bytes outside frames.
type Access uint8

// The levels of access.
const (
	NoAccess     Access = iota // only through frames
	LocalAccess                // by its owner's reads and writes
	RemoteAccess               // also by the peer's, with the key
)

// Transfer is the body of an Offer, a Claim and a Commit.
type Transfer struct {
	Request uint64
	Length  int
	KeyAddr uint64
	KeyID   uint32
	Access  Access
}

// TransferSize is the length of an encoded Transfer.
const TransferSize = 29

// Append adds t to dst.
func (t Transfer) Append(dst []byte) []byte {
	dst = le.AppendUint64(dst, t.Request)
	dst = le.AppendUint64(dst, uint64(t.Length))
	dst = le.AppendUint64(dst, t.KeyAddr)
	dst = le.AppendUint32(dst, t.KeyID)
	return append(dst, byte(t.Access))
}

// ParseTransfer undoes [Transfer.Append].
func ParseTransfer(b []byte) (Transfer, error) {
	if len(b) != TransferSize {
		return Transfer{}, ErrMalformed
	}
	t := Transfer{le.Uint64(b), int(le.Uint64(b[8:])), le.Uint64(b[16:]), le.Uint32(b[24:]), Access(b[28])}
	if t.Length < 0 || t.Access > RemoteAccess {
		return Transfer{}, ErrMalformed
	}
	return t, nil
}

// Family is a digest of how a communicator was made, the same on all its members.
type Family [16]byte

// Name identifies a communicator within a session: the n-th of its family.
type Name struct {
	Family  Family
	Ordinal uint64
}

// Append adds n to dst.
func (n Name) Append(dst []byte) []byte {
	return le.AppendUint64(append(dst, n.Family[:]...), n.Ordinal)
}

// ParseName undoes [Name.Append].
func ParseName(b []byte) (Name, error) {
	if len(b) != len(Family{})+8 {
		return Name{}, ErrMalformed
	}
	return Name{Family(b), le.Uint64(b[len(Family{}):])}, nil
}

// Blame classes a Fault, so that every rank returns the same kind of error.
type Blame uint8

// What went wrong at the rank that a Fault names.
const (
	GaveUp Blame = iota // it is alive, and abandoned the work
	Closed              // it ended its session
	Lost                // it died or cannot be reached
)

// Fault tells a peer what went wrong, and at which rank.
type Fault struct {
	Blame Blame
	Rank  int
	Text  string
}

// Append adds f to dst, with at most limit bytes of its text.
func (f Fault) Append(dst []byte, limit int) []byte {
	dst = le.AppendUint32(append(dst, byte(f.Blame)), uint32(f.Rank))
	return append(dst, f.Text[:min(len(f.Text), limit)]...)
}

// ParseFault undoes [Fault.Append].
func ParseFault(b []byte) (Fault, error) {
	if len(b) < 5 {
		return Fault{}, ErrMalformed
	}
	blame, rank := Blame(b[0]), le.Uint32(b[1:])
	if blame > Lost || rank > math.MaxInt32 {
		return Fault{}, ErrMalformed
	}
	return Fault{blame, int(rank), strings.ToValidUTF8(string(b[5:]), "")}, nil
}

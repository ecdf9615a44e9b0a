package wire

import "hash/crc32"

// RegionID names an exposed region at its owner. The handle finds it, and the
// secret tells it from the regions of every other session.
type RegionID struct{ Handle, Secret uint64 }

// Ask is the body of a Get, an Add and a CompareSwap, and starts that of a Put.
type Ask struct {
	Region RegionID
	Offset uint64
	// Operand is a Get's length, an Add's addend or a CompareSwap's new value.
	Operand, Compare uint64
}

// AskSize is the length of an encoded Ask.
const AskSize = 40

// Append adds a to dst.
func (a Ask) Append(dst []byte) []byte {
	for _, word := range [...]uint64{a.Region.Handle, a.Region.Secret, a.Offset, a.Operand, a.Compare} {
		dst = le.AppendUint64(dst, word)
	}
	return dst
}

// ParseAsk undoes [Ask.Append], and returns the bytes that follow.
func ParseAsk(b []byte) (Ask, []byte, error) {
	if len(b) < AskSize {
		return Ask{}, nil, ErrMalformed
	}
	return Ask{RegionID{le.Uint64(b), le.Uint64(b[8:])}, le.Uint64(b[16:]), le.Uint64(b[24:]), le.Uint64(b[32:])}, b[AskSize:], nil
}

// Verdict is the Word of an Answer.
type Verdict uint64

// The verdicts.
const (
	Served     Verdict = iota
	NoRegion           // it was closed, or is another session's
	Denied             // the range or the access is not the region's
	Misaligned         // an atomic's word is not on an 8-byte boundary
)

// Key is all that a peer needs to reach a region. Programs carry it themselves,
// so it has a checksum.
type Key struct {
	Region RegionID
	Size   int
	Access uint8
	Grant  string // the link's part
}

const keyHeadSize = 25

// Append adds k to dst.
func (k Key) Append(dst []byte) []byte {
	start := len(dst)
	dst = le.AppendUint64(le.AppendUint64(dst, k.Region.Handle), k.Region.Secret)
	dst = append(append(le.AppendUint64(dst, uint64(k.Size)), k.Access), k.Grant...)
	return le.AppendUint32(dst, crc32.ChecksumIEEE(dst[start:]))
}

// ParseKey undoes [Key.Append].
func ParseKey(b []byte) (Key, error) {
	end := len(b) - crc32.Size
	if end < keyHeadSize || le.Uint32(b[end:]) != crc32.ChecksumIEEE(b[:end]) || int(le.Uint64(b[16:])) < 0 {
		return Key{}, ErrMalformed
	}
	return Key{RegionID{le.Uint64(b), le.Uint64(b[8:])}, int(le.Uint64(b[16:])), b[24], string(b[keyHeadSize:end])}, nil
}

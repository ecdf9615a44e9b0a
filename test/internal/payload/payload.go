// Package payload makes messages whose every byte can be checked from a seed.
package payload

import (
	"encoding/binary"
	"fmt"
)

// word differs with both of its arguments, so stale and misplaced bytes show.
func word(seed uint64, offset int) uint64 {
	w := (seed+1)*0x9e3779b97f4a7c15 + uint64(offset)
	return (w ^ w>>29) * 0xbf58476d1ce4e5b9
}

// Fill writes the message for seed into buf, and returns buf.
func Fill(buf []byte, seed uint64) []byte {
	whole := len(buf) &^ 7
	for i := 0; i < whole; i += 8 {
		binary.LittleEndian.PutUint64(buf[i:], word(seed, i))
	}
	for i := whole; i < len(buf); i++ {
		buf[i] = byte(word(seed, i))
	}
	return buf
}

// New returns the message for seed.
func New(size int, seed uint64) []byte { return Fill(make([]byte, size), seed) }

// Check says where got differs from New(size, seed), if it does.
func Check(got []byte, size int, seed uint64) error {
	if len(got) != size {
		return fmt.Errorf("message %d has %d bytes instead of %d", seed, len(got), size)
	}
	i := 0
	for i+8 <= size && binary.LittleEndian.Uint64(got[i:]) == word(seed, i) {
		i += 8
	}
	for i >= size&^7 && i < size && got[i] == byte(word(seed, i)) {
		i++
	}
	if i < size {
		return fmt.Errorf("message %d, of %d bytes, is wrong at offset %d", seed, size, i)
	}
	return nil
}

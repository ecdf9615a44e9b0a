package bench

import (
	"encoding/binary"
	"fmt"
)

// Every message starts with a stamp that its receiver checks, so that a lost or
// misplaced message cannot pass for speed.
const stampSize = 8

// stampError reports a message that was not the one expected.
type stampError struct{ got, want int }

func (e *stampError) Error() string {
	return fmt.Sprintf("wrong data: a message has the stamp %d, want %d", e.got, e.want)
}

func setStamp(buf []byte, stamp int) { binary.LittleEndian.PutUint64(buf, uint64(stamp)) }

func checkStamp(buf []byte, want int) error {
	if got := int(binary.LittleEndian.Uint64(buf)); got != want {
		return &stampError{got, want}
	}
	return nil
}

// checkStamps expects stamps that count up from first.
func checkStamps(bufs [][]byte, first int) error {
	for i, buf := range bufs {
		if err := checkStamp(buf, first+i); err != nil {
			return err
		}
	}
	return nil
}

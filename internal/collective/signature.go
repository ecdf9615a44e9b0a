package collective

import (
	"encoding/binary"
	"fmt"
	"reflect"

	"github.com/ibex-rdma/ibex/rndv"
)

var le = binary.LittleEndian

// A message of the agreement starts with a signature and a balance. Their size
// leaves the cargo behind them aligned.
const (
	signatureSize = 24
	headerSize    = signatureSize + 8
)

// signature is what all ranks' calls must have in common: name, operation, kind
// of element, a spare byte, root (4 bytes), size of element (8), count (8).
type signature [signatureSize]byte

func (p *part) sign(s *signature) {
	le.PutUint64(s[:], uint64(p.Name)|uint64(p.Op.Name)<<8|uint64(p.Element.Kind)<<16|uint64(p.Root)<<32)
	le.PutUint64(s[8:], uint64(p.Element.Size))
	le.PutUint64(s[16:], uint64(p.count))
}

func (s *signature) String() string {
	name, op, kind := Name(s[0]), OpName(s[1]), reflect.Kind(s[2])
	if name == Barrier || name == Split || name == Disconnect {
		return name.String()
	}
	text := fmt.Sprintf("%v of ", name)
	if !name.varies() || name == Allgatherv {
		text += fmt.Sprintf("%d x ", le.Uint64(s[16:]))
	}
	text += kind.String()
	if kind == reflect.Struct || kind == reflect.Array {
		text += fmt.Sprintf(" of %d bytes", le.Uint64(s[8:]))
	}
	if name.reduces() {
		text += fmt.Sprintf(" by %v", op)
	}
	if name.rooted() {
		text += fmt.Sprintf(" with root %d", le.Uint32(s[4:]))
	}
	return text
}

// disagreementError is an ErrCommFailed, like the error of the ranks that only hear of it.
type disagreementError string

func (e disagreementError) Error() string { return "ibex: the ranks disagree: " + string(e) }
func (e disagreementError) Unwrap() error { return rndv.ErrCommFailed }

func (p *part) disagree(format string, args ...any) {
	p.err = disagreementError(fmt.Sprintf(format, args...))
}

func (p *part) disagreeOnCounts() {
	p.disagree("in %v, some rank's count for a block is not what another expects", p.Name)
}

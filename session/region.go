package session

import (
	"fmt"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/rndv"
)

// Access says what peers may do to a region. Combine its values with |.
type Access = link.Access

// The kinds of access.
const (
	AccessRead   = link.AccessRead   // Get
	AccessWrite  = link.AccessWrite  // Put
	AccessAtomic = link.AccessAtomic // FetchAndAdd and CompareAndSwap
)

// Errors of remote memory, to test for with [errors.Is]. Neither harms the
// target, the connection or any other operation.
var (
	// ErrRegionClosed means that the rank has no region with that key: it was
	// closed, or is another rank's.
	ErrRegionClosed = rndv.ErrRegionClosed
	// ErrAccess refuses an access that is out of range, misaligned, or of a kind
	// that the region was not exposed for. The region is unchanged.
	ErrAccess = rndv.ErrAccess
)

// Region is memory that peers can reach with no call by its owner's program.
type Region struct{ region *rndv.Region }

// Expose opens buf to every peer of the session that gets the region's key. It is
// local. buf stays in use, and must stay mapped, until the region is closed.
//
// Teardown closes the session's regions after its own pending operations, and
// does not wait for peers' accesses: those fail with [ErrPeerClosed].
func (s *Session) Expose(buf []byte, access Access) (*Region, error) {
	if err := checkBuffer(buf, access&(AccessWrite|AccessAtomic) != 0); err != nil {
		return nil, err
	}
	r, err := s.engine.Expose(buf, access)
	if err != nil {
		return nil, err
	}
	return &Region{r}, nil
}

// Key returns what a peer needs to reach the region.
func (r *Region) Key() Key { return Key{r.region.Key()} }

// OneSided reports whether an RDMA adapter has the region, so that Gets and Puts
// over rc need nothing of this process. If not, the session serves them.
func (r *Region) OneSided() bool { return r.region.Key().Grant != "" }

// Close revokes the key, without waiting for any peer. Once it has returned nil,
// the buffer is never read or written again. Accesses that it cuts short, and all
// later ones, fail with [ErrRegionClosed]. Close may be called again.
func (r *Region) Close() error { return r.region.Close() }

// Key names a region, and lets whoever holds it reach that region through any
// communicator of which its owner is a member. Keys are comparable.
type Key struct{ key wire.Key }

// Len returns the size of the region in bytes.
func (k Key) Len() int { return k.key.Size }

// Access returns what the region was exposed for.
func (k Key) Access() Access { return Access(k.key.Access) }

// MarshalBinary encodes the key, in 29 bytes and 20 more for each RDMA device.
// It never fails.
func (k Key) MarshalBinary() ([]byte, error) { return k.key.Append(nil), nil }

// UnmarshalBinary decodes what MarshalBinary gave, and refuses anything else.
func (k *Key) UnmarshalBinary(data []byte) error {
	key, err := wire.ParseKey(data)
	if err != nil {
		return fmt.Errorf("%w: these %d bytes are no key; pass exactly what Key.MarshalBinary gave", ErrInvalid, len(data))
	}
	k.key = key
	return nil
}

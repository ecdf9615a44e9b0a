package tcp

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
)

// recorder is a sink that takes frames with any content.
type recorder struct {
	link.Sink
	frames [][]byte
	failed bool
}

func (r *recorder) Frame(frame []byte) { r.frames = append(r.frames, slices.Clone(frame)) }
func (r *recorder) Failed(error)       { r.failed = true }

// FuzzStream writes any bytes, in two parts, and hangs up. Just the whole frames
// ahead of the first bad length must be delivered.
func FuzzStream(f *testing.F) {
	f.Add(append(prefix(2), 1), slices.Concat([]byte{2}, prefix(1), []byte{3}))
	f.Add(prefix(maxFrame+1), prefix(0))
	f.Add(piece(link.Key{}, 1), prefix(1))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		stream := slices.Concat(first, second)
		if len(stream) > 16<<10 {
			t.Skip("more than a socket is sure to take at once")
		}
		var want [][]byte
		for len(stream) >= 4 {
			size := int(binary.LittleEndian.Uint32(stream))
			if stream = stream[4:]; size == 0 || size > len(stream) {
				break
			}
			want, stream = append(want, stream[:size]), stream[size:]
		}

		a, b, err := linktest.Dial(linktest.MustOpen(t, Open), linktest.MustOpen(t, Open))
		require.NoError(t, err)
		var got recorder
		a.Start()
		b.Node.Do(func() { b.Conn.Start(&got) })
		inject(t, a, first)
		b.Node.Poll()
		inject(t, a, second)
		a.Cut()
		linktest.Spin(t, func() bool { return got.failed }, b.Node)
		require.Equal(t, want, got.frames)
	})
}

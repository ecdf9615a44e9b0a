package bulk

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBothWaysAtEveryAlignment(t *testing.T) {
	src, dst := make([]byte, MinStreamed+2*lineSize), make([]byte, MinStreamed+4*lineSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for offset := range lineSize + 1 {
		for _, c := range []Copier{{plain: 1, streamed: 9, trialIn: period}, {plain: 9, streamed: 1}} {
			from := src[offset%7:][:MinStreamed-1+offset]
			clear(dst)
			c.ToPeer(dst[1+offset:], from)
			require.Equal(t, from, dst[1+offset:][:len(from)])
			require.Zero(t, dst[offset]|dst[1+offset+len(from)], "the copy overran")
		}
	}
}

const piece = 32 << 10

// streamedShare copies total bytes on paper. plain gives the cost of a plain copy
// from the bytes that have gone that way since the last long run of streaming.
func streamedShare(c *Copier, total, warmUp int, plain func(warm int) cost, streamed cost) float64 {
	count, run, warm := 0, 0, 0
	for range total / piece {
		if c.streams(piece, warmUp) {
			c.streamed.add(streamed)
			if count, run = count+piece, run+piece; run >= period {
				warm = 0
			}
		} else {
			c.plain.add(plain(warm))
			run, warm = 0, warm+piece
		}
	}
	return float64(count) / float64(total)
}

func always(c cost) func(int) cost { return func(int) cost { return c } }

func TestCopierFollowsThePeer(t *testing.T) {
	var c Copier
	share := func(plain cost) float64 { return streamedShare(&c, 20*period, 0, always(plain), 50_000) }
	require.Less(t, share(40_000), 0.05, "near")
	require.Greater(t, share(200_000), 0.95, "moved apart")
	require.Less(t, share(40_000), 0.3, "near again")
	c.plain.add(1e9)
	require.Less(t, share(40_000), 0.2, "after a preemption")
}

func TestStreamingEndsForBuffersThatFitTheCache(t *testing.T) {
	const total = 256 * refill
	fits := func(warm int) cost {
		if warm < refill/2 {
			return 150_000
		}
		return 30_000
	}
	require.Less(t, streamedShare(new(Copier), total, refill, fits, 50_000), 0.1)
	require.Greater(t, streamedShare(new(Copier), total, refill, always(150_000), 50_000), 0.9, "too large")
}

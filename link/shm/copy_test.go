package shm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/link/linktest"
)

func TestCopyInAtEveryAlignment(t *testing.T) {
	src, dst := make([]byte, minTimedCopy+2*lineSize), make([]byte, minTimedCopy+4*lineSize)
	for offset := range lineSize + 1 {
		for _, c := range []copier{{plain: 1, streamed: 9}, {plain: 9, streamed: 1}} {
			from := src[offset%7:][:minTimedCopy-1+offset]
			linktest.Fill(from, offset)
			clear(dst)
			c.CopyIn(dst[1+offset:], from)
			require.True(t, linktest.Filled(dst[1+offset:][:len(from)], offset))
			require.Zero(t, dst[offset]|dst[1+offset+len(from)], "the copy overran")
		}
	}
}

func TestCopierFollowsTheCheaperWay(t *testing.T) {
	var c copier
	streamedShare := func(plain, streamed cost) float64 {
		const copies = 20 * trialPeriod
		count := 0
		for range copies {
			if c.streams() {
				c.streamed.add(streamed)
				count++
			} else {
				c.plain.add(plain)
			}
		}
		return float64(count) / copies
	}
	require.Less(t, streamedShare(40_000, 50_000), 0.05, "near")
	require.Greater(t, streamedShare(200_000, 50_000), 0.95, "moved apart")
	require.Less(t, streamedShare(40_000, 50_000), 0.3, "near again")
	c.plain.add(1e9)
	require.Less(t, streamedShare(40_000, 50_000), 0.05, "after a preemption")
}

package payload

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckSeesEveryByte(t *testing.T) {
	for size := 1; size < 27; size++ {
		buf := New(size, 1)
		require.NoError(t, Check(buf, size, 1))
		require.Error(t, Check(buf, size, 2))
		require.Error(t, Check(buf[:size-1], size, 1))
		for i := range buf {
			buf[i]++
			require.Error(t, Check(buf, size, 1), "byte %d of %d", i, size)
			buf[i]--
		}
	}
}

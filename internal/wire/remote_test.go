package wire

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAskRoundTrip(t *testing.T) {
	ask := Ask{RegionID{1, 2}, 3, 4, 5}
	got, rest, err := ParseAsk(append(ask.Append(nil), "data"...))
	require.NoError(t, err)
	assert.Equal(t, ask, got)
	assert.Equal(t, "data", string(rest))
}

func TestDamagedKeyIsRefused(t *testing.T) {
	key := Key{RegionID{1, 2}, 3, 4, "grant"}
	encoded := key.Append([]byte("prefix"))[len("prefix"):]
	got, err := ParseKey(encoded)
	require.NoError(t, err)
	assert.Equal(t, key, got)

	for i := range encoded {
		flipped := bytes.Clone(encoded)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, encoded[:i], Key{Size: -1 - i}.Append(nil)} {
			_, err := ParseKey(damaged)
			assert.ErrorIs(t, err, ErrMalformed, "at byte %d", i)
		}
	}
}

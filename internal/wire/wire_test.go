package wire

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHeaderLayout(t *testing.T) {
	record := Header{Offer, 0x04030201, 0x0c0b0a0908070605}.Append(nil, []byte("abc"))
	assert.Equal(t, "\x02\x03\x00\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0cabc", string(record))
	for cut := range record {
		_, size := Peek(record[:cut])
		assert.Zero(t, size, "a record cut to %d bytes", cut)
	}
}

func TestLongTextIsCutToValidText(t *testing.T) {
	s, err := ParseSignal(Signal{Kind: Abort, Fault: Fault{Text: "x" + strings.Repeat("é", MaxSignalText)}}.Marshal())
	require.NoError(t, err)
	assert.Equal(t, "x"+strings.Repeat("é", MaxSignalText/2-1), s.Fault.Text)
}

// FuzzParsers checks that whatever a parser accepts is what its writer would write.
func FuzzParsers(f *testing.F) {
	f.Add(Header{Eager, 1, 2}.Append(nil, []byte("body")))
	f.Add(Transfer{1, 5 << 30, 3, 4, RemoteAccess}.Append(nil))
	f.Add(Transfer{Length: -1}.Append(nil))
	f.Add(Name{Family{1, 2}, 3}.Append(nil))
	f.Add(Signal{Close, 1, 2, Fault{Lost, 3, "text"}}.Marshal())
	f.Add(Key{RegionID{1, 2}, 3, 4, "grant"}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, size := Peek(b); size > 0 {
			assert.Equal(t, b[:size], h.Append(nil, b[HeaderSize:size]))
		}
		if transfer, err := ParseTransfer(b); err == nil {
			assert.GreaterOrEqual(t, transfer.Length, 0)
			assert.Equal(t, b, transfer.Append(nil))
		}
		if ask, rest, err := ParseAsk(b); err == nil {
			assert.Equal(t, b, append(ask.Append(nil), rest...))
		}
		if key, err := ParseKey(b); err == nil {
			assert.Equal(t, b, key.Append(nil))
		}
		if name, err := ParseName(b); err == nil {
			assert.Equal(t, b, name.Append(nil))
		}
		if s, err := ParseSignal(b); err == nil && len(s.Fault.Text) <= MaxSignalText {
			again, err := ParseSignal(s.Marshal())
			require.NoError(t, err)
			assert.Equal(t, s, again)
		}
	})
}

package boot

import (
	"encoding/json"
	"log/slog"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/mesh/channel"
)

// Whole exchanges are tested in package mesh.

func TestOnlyALoopbackRootConfinesTheJob(t *testing.T) {
	for root, want := range map[string]string{
		"localhost:1": "127.0.0.1", "127.0.0.2:1": "127.0.0.2", "[::1]:1": "::1",
		"node0:1": netip.Addr{}.String(), "10.0.0.1:1": netip.Addr{}.String(),
	} {
		l, err := Detect(config.Options{Rank: 1, Size: 2, Root: root, JobKey: "k"}) // dials nothing until Exchange
		require.NoError(t, err)
		assert.Equal(t, want, l.Place().Loopback.String(), root)
	}
}

// testRoot returns the root of a job of three, and a function that seats a member.
func testRoot(t testing.TB) (*root, func(registration) error) {
	l, err := newRoot(meeting{place: Place{Size: 3}}, "127.0.0.1:0", slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	r := l.(*root)
	return r, func(reg registration) error {
		ch := new(channel.Channel)
		err := r.sit(reg, ch, netip.Addr{})
		if err == nil {
			r.rise(reg.Rank, ch)
		}
		return err
	}
}

func TestSeatCanBeRetakenUntilTheTableIsMade(t *testing.T) {
	r, visit := testRoot(t)
	require.NoError(t, visit(registration{Rank: 1, Size: 3, Process: "dead", Card: []byte("dead")}))
	require.NoError(t, visit(registration{Rank: 1, Size: 3, Process: "heir", Card: []byte("heir")}))
	require.NoError(t, visit(registration{Rank: 2, Size: 3, Process: "two", Card: []byte("two")}))

	roster, err := r.Exchange(t.Context(), func(netip.Addr) []byte { return []byte("root") })
	require.NoError(t, err)
	assert.Equal(t, [][]byte{[]byte("root"), []byte("heir"), []byte("two")}, roster.Cards)

	assert.ErrorContains(t, visit(registration{Rank: 1, Size: 3, Process: "late"}), "has formed")
	assert.NoError(t, visit(registration{Rank: 1, Size: 3, Process: "heir"}), "a member may dial again")
}

func TestLongListOfRanksIsCut(t *testing.T) {
	var odd []int
	for rank := 1; rank < 4096; rank += 2 {
		odd = append(odd, rank)
	}
	assert.Regexp(t, `^ranks 1, 3, .*, 63 and 2016 more have$`, nameRanks(odd))
}

func FuzzRegistration(f *testing.F) {
	seed, _ := json.Marshal(registration{Rank: 2, Size: 3, Process: "p", Card: []byte("card")})
	f.Add(seed)
	f.Add([]byte(`{"Rank":-1,"Size":3,"Process":"p"}`))
	r, visit := testRoot(f)
	f.Fuzz(func(t *testing.T, body []byte) {
		var reg registration
		if (channel.Message{Kind: channel.Register, Body: body}).Decode(channel.Register, &reg) == nil && visit(reg) == nil {
			require.Contains(t, []int{1, 2}, reg.Rank)
			require.LessOrEqual(t, len(reg.Card), MaxCard)
		}
		require.GreaterOrEqual(t, r.vacant, 0)
		require.Zero(t, r.waiting)
	})
}

func FuzzParseTable(f *testing.F) {
	f.Add([]byte(`["YQ==","Yg=="]`))
	f.Add([]byte(`null`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if cards, err := parseTable(channel.Message{Kind: channel.Table, Body: body}, 2); err == nil {
			require.Len(t, cards, 2)
		}
	})
}

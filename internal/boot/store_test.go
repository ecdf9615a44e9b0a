package boot

import (
	"bytes"
	"cmp"
	"io"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// memoryStore is one rank's view of a store with Slurm's rules.
type memoryStore struct {
	values   *sync.Map
	fences   []*sync.WaitGroup
	pending  map[string][]byte
	gets     int
	finished int
}

func (s *memoryStore) put(key string, value []byte) error {
	s.pending[key] = value
	return nil
}

func (s *memoryStore) fence() error {
	for key, value := range s.pending {
		s.values.Store(key, value)
	}
	s.fences[0].Done()
	s.fences[0].Wait()
	s.fences = s.fences[1:]
	return nil
}

func (s *memoryStore) get(_ int, key string) ([]byte, error) {
	s.gets++
	if value, ok := s.values.Load(key); ok {
		return value.([]byte), nil
	}
	return nil, io.ErrUnexpectedEOF
}

func (s *memoryStore) finish() error {
	s.finished++
	return nil
}

func testCard(rank int) []byte { return bytes.Repeat([]byte{byte(rank)}, 50) }

type exchanged struct {
	*memoryStore
	roster Roster
	err    error
}

// exchangeWith runs a job with a rank for each key.
func exchangeWith(t *testing.T, keys ...string) []exchanged {
	values, fences := new(sync.Map), []*sync.WaitGroup{{}, {}}
	for _, fence := range fences {
		fence.Add(len(keys))
	}
	results := make([]exchanged, len(keys))
	var ranks sync.WaitGroup
	for rank, key := range keys {
		ranks.Go(func() {
			r := &results[rank]
			r.memoryStore = &memoryStore{values: values, fences: fences, pending: map[string][]byte{}}
			l := &storeLauncher{store: r.memoryStore, place: Place{Rank: rank, Size: len(keys)}, maxValue: pmiMaxValue, key: key}
			roster, err := l.Exchange(t.Context(), func(netip.Addr) []byte { return testCard(rank) })
			r.roster, r.err = roster, cmp.Or(err, l.Close())
		})
	}
	ranks.Wait()
	return results
}

func TestRanksGetPiecesAndNotPeers(t *testing.T) {
	results := exchangeWith(t, make([]string, 64)...)
	require.GreaterOrEqual(t, len(results[0].roster.Key), minKey)
	for rank, r := range results {
		require.NoError(t, r.err)
		assert.Equal(t, results[0].roster, r.roster)
		assert.Equal(t, testCard(rank), r.roster.Cards[rank])
		assert.Equal(t, 1, r.finished)
	}
	assert.Equal(t, 7, results[63].gets)
}

func TestUsersKeyStaysOutOfTheStore(t *testing.T) {
	results := exchangeWith(t, "the secret", "the secret", "")
	assert.Equal(t, "the secret", string(results[1].roster.Key))
	assert.ErrorContains(t, results[2].err, "rank 0 has IBEX_JOB_KEY and rank 2 does not")
	for _, value := range results[0].values.Range {
		assert.NotContains(t, string(value.([]byte)), "the secret")
	}
}

// script is a launcher's socket that gives fixed replies.
type script struct {
	io.Reader
	io.Writer
}

func (script) Close() error { return nil }

// converse runs rank 1 of 2 against the replies.
func converse(t *testing.T, replies string) (Roster, error) {
	l := newPMILauncher(script{strings.NewReader(replies), io.Discard}, Place{Rank: 1, Size: 2}, "")
	return l.Exchange(t.Context(), func(netip.Addr) []byte { return testCard(1) })
}

var (
	scriptedRoster = Roster{Key: []byte("key"), Cards: [][]byte{testCard(0), testCard(1)}}
	untilGet       = "cmd=response_to_init rc=0\nkvsname=k cmd=my_kvsname\ncmd=put_result\ncmd=barrier_out\ncmd=barrier_out rc=0\n"
	untilFinalize  = untilGet + "cmd=get_result rc=0 value=" + pmiEncoding.EncodeToString(packRoster(scriptedRoster)) + "\n"
)

func TestPMIReplies(t *testing.T) {
	roster, err := converse(t, untilFinalize+"cmd=finalize_ack\n")
	require.NoError(t, err)
	assert.Equal(t, scriptedRoster, roster)

	for want, replies := range map[string]string{
		"init: the launcher hung up":     "",
		"finalize: the launcher hung up": untilFinalize,
		"longer than 2048 bytes":         strings.Repeat("x", 1<<16),
		`replied "abort"`:                "cmd=abort\n",
		"unusable name":                  "cmd=response_to_init\ncmd=my_kvsname\n",
		"get: the launcher refused":      untilGet + "cmd=get_result rc=-1 value=unknown\n",
		"illegal base64":                 untilGet + "cmd=get_result value=!\n",
		"table is malformed":             untilGet + strings.Repeat("cmd=get_result value="+strings.Repeat("_", 400)+"\n", 9),
	} {
		_, err := converse(t, replies)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzPMIReplies(f *testing.F) {
	f.Add(untilFinalize + "cmd=finalize_ack\n")
	f.Fuzz(func(t *testing.T, replies string) {
		if roster, err := converse(t, replies); err == nil {
			require.Len(t, roster.Cards, 2)
			require.NotEmpty(t, roster.Key)
		}
	})
}

func FuzzUnpackRoster(f *testing.F) {
	f.Add(packRoster(scriptedRoster))
	f.Fuzz(func(t *testing.T, table []byte) {
		if roster, err := unpackRoster(table, 2); err == nil {
			require.Equal(t, table, packRoster(roster))
		}
	})
}

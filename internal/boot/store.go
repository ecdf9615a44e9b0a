package boot

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/ibex-rdma/ibex/internal/config"
)

// A store is a launcher's key-value store. Its calls block, one at a time.
type store interface {
	// put publishes a value under a key that no rank has used.
	put(key string, value []byte) error
	// fence waits for every rank. What they put before it can be got after it.
	fence() error
	get(rank int, key string) ([]byte, error)
	// finish tells the launcher that this process may exit.
	finish() error
}

// storeLauncher forms a job through a store. Rank 0 gets each card and puts them
// back as one table, so that the others need a get per piece and not per peer.
type storeLauncher struct {
	store    store
	name     string // of the protocol
	place    Place
	maxValue int    // the size of a piece, in bytes
	key      string // the user's secret, which stays out of the store

	begun   bool
	awaited atomic.Pointer[string]
}

func (l *storeLauncher) Place() Place { return l.place }

func (l *storeLauncher) Awaited() string {
	if text := l.awaited.Load(); text != nil {
		return *text
	}
	return fmt.Sprintf("not all of the %d ranks have called Init, and %s does not tell which", l.place.Size, l.name)
}

// Exchange leaves the conversation behind when ctx ends. A PMIx call cannot be
// interrupted, and a launcher that is hung up on kills its ranks before they can
// say what went wrong.
func (l *storeLauncher) Exchange(ctx context.Context, card CardFunc) (Roster, error) {
	l.begun = true
	own := card(netip.Addr{})
	var roster Roster
	done := make(chan error, 1)
	go func() {
		var err error
		if roster, err = l.exchange(own); err == nil {
			l.awaited.Store(new("the launcher has not acknowledged the end of the exchange"))
			err = l.store.finish()
		}
		done <- err
	}()
	select {
	case <-ctx.Done():
		return Roster{}, context.Cause(ctx)
	case err := <-done:
		if err != nil {
			return Roster{}, fmt.Errorf("%s: %w", l.name, err)
		}
		return roster, nil
	}
}

func (l *storeLauncher) Close() error {
	if l.begun {
		return nil
	}
	return l.store.finish()
}

func cardKey(rank int) string { return "ibex-card-" + strconv.Itoa(rank) }
func pieceKey(n int) string   { return "ibex-table-" + strconv.Itoa(n) }

func (l *storeLauncher) exchange(card []byte) (Roster, error) {
	if err := l.store.put(cardKey(l.place.Rank), card); err != nil {
		return Roster{}, err
	}
	if err := l.store.fence(); err != nil {
		return Roster{}, err
	}
	l.awaited.Store(new("every rank has arrived, but the launcher has not delivered rank 0's address table"))
	share := l.getTable
	if l.place.Rank == 0 {
		share = l.putTable
	}
	table, err := share()
	if err != nil {
		return Roster{}, err
	}
	roster, err := unpackRoster(table, l.place.Size)
	switch {
	case err != nil || len(roster.Key) > 0:
	case l.key == "":
		err = fmt.Errorf("rank 0 has %s and rank %d does not: give it to every rank or to none", config.EnvJobKey, l.place.Rank)
	default:
		roster.Key = []byte(l.key)
	}
	return roster, err
}

func (l *storeLauncher) putTable() ([]byte, error) {
	roster := Roster{Cards: make([][]byte, l.place.Size)}
	if l.key == "" {
		roster.Key = []byte(rand.Text())
	}
	for rank := range roster.Cards {
		var err error
		if roster.Cards[rank], err = l.store.get(rank, cardKey(rank)); err != nil {
			return nil, fmt.Errorf("rank %d left no card (is it an ibex program?): %w", rank, err)
		}
	}
	table := packRoster(roster)
	for n, piece := range slices.Collect(slices.Chunk(table, l.maxValue)) {
		if err := l.store.put(pieceKey(n), piece); err != nil {
			return nil, err
		}
	}
	return table, l.store.fence()
}

func (l *storeLauncher) getTable() ([]byte, error) {
	if err := l.store.fence(); err != nil {
		return nil, err
	}
	var table []byte
	for n := 0; n == 0 || len(table) < int(binary.BigEndian.Uint32(table)); n++ {
		piece, err := l.store.get(0, pieceKey(n))
		if err != nil {
			return nil, err
		}
		table = append(table, piece...)
		if len(piece) == 0 || len(table) < tableHeader || len(table) > tableHeader+(l.place.Size+1)*(fieldHeader+MaxCard) {
			return nil, errMalformedTable
		}
	}
	return table, nil
}

// A table is its own length, then the key and each card, each after its length.
const tableHeader, fieldHeader = 4, 2

var errMalformedTable = errors.New("the address table is malformed")

func packRoster(r Roster) []byte {
	table := make([]byte, tableHeader)
	for _, field := range append([][]byte{r.Key}, r.Cards...) {
		table = append(binary.BigEndian.AppendUint16(table, uint16(len(field))), field...)
	}
	binary.BigEndian.PutUint32(table, uint32(len(table)))
	return table
}

func unpackRoster(table []byte, size int) (Roster, error) {
	if len(table) < tableHeader || int(binary.BigEndian.Uint32(table)) != len(table) {
		return Roster{}, errMalformedTable
	}
	fields, rest := make([][]byte, 1+size), table[tableHeader:]
	for i := range fields {
		if len(rest) < fieldHeader {
			return Roster{}, errMalformedTable
		}
		end := fieldHeader + int(binary.BigEndian.Uint16(rest))
		if end > min(len(rest), fieldHeader+MaxCard) {
			return Roster{}, errMalformedTable
		}
		fields[i], rest = rest[fieldHeader:end:end], rest[end:]
	}
	if len(rest) > 0 {
		return Roster{}, errMalformedTable
	}
	return Roster{Key: fields[0], Cards: fields[1:]}, nil
}

// Package boot finds out how the process was launched, and has the ranks of its
// job exchange their cards: the opaque descriptions of how to reach them.
package boot

import (
	"context"
	"net/netip"
)

// MaxCard is the size limit of a card, in bytes.
const MaxCard = 256

// Place is where a process stands in its job.
type Place struct {
	Rank, Size int
	// Loopback, if valid, is the only address that the job may listen on.
	Loopback netip.Addr
}

// Roster is the outcome of an exchange.
type Roster struct {
	Cards [][]byte // by rank
	Key   []byte   // the job's secret
}

// CardFunc returns this process's card. via is a local address that is known to
// reach another of the job's hosts, or the zero address if the launcher knows none.
type CardFunc func(via netip.Addr) []byte

// Launcher is one way of forming a job.
type Launcher interface {
	Place() Place
	// Exchange publishes our card and returns everyone's. Once it has returned,
	// no other rank's exchange needs this process. It is called at most once,
	// never in a job of one, and gives up when ctx ends.
	Exchange(ctx context.Context, card CardFunc) (Roster, error)
	// Awaited says what Exchange is or was last waiting for, as in "ranks 2, 5-7
	// have not arrived". It may be called at any time.
	Awaited() string
	// Close releases the launcher, after Exchange has returned or in its place.
	Close() error
}

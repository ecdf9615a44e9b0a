package ibnet

import (
	"log/slog"
	"net"
	"time"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/mesh"
)

// Options are a program's choice of settings. A zero field takes its default, and
// the environment overrides each: docs/settings.md describes them.
type Options struct {
	Link         string // IBEX_LINK, such as "shm,rc"
	Device       string // IBEX_DEVICE
	Interface    string // IBEX_INTERFACE
	GIDIndex     *int   // IBEX_GID_INDEX
	ServiceLevel int    // IBEX_SERVICE_LEVEL
	TrafficClass int    // IBEX_TRAFFIC_CLASS
	PKey         int    // IBEX_PKEY

	Grace    time.Duration // IBEX_GRACE: how long Close waits for the peer to confirm
	Linger   time.Duration // IBEX_LINGER: how long that wait goes on in the background
	Liveness time.Duration // IBEX_LIVENESS: how soon a cut wire is noticed

	// Logger takes the warnings. With nil they go to stderr, at the level IBEX_LOG.
	Logger *slog.Logger
}

func (o Options) config() config.Options {
	return config.Options{
		Link: o.Link, Device: o.Device, Interface: o.Interface, GIDIndex: o.GIDIndex,
		ServiceLevel: o.ServiceLevel, TrafficClass: o.TrafficClass, PKey: o.PKey,
		Grace: o.Grace, Linger: o.Linger, Liveness: o.Liveness, Logger: o.Logger,
	}
}

func pass(key string) mesh.Pass { return mesh.Pass{Key: key, Service: "ibnet"} }

func checkNetwork(network string) error {
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		return net.UnknownNetworkError(network)
	}
	return nil
}

// setupError gives a failed dial or listen the form that package net does.
func setupError(op, network, address string, err error) error {
	if known, ok := err.(*net.OpError); ok && known.Op == op { //nolint:errorlint // a wrapper would add words worth keeping
		return known
	}
	return &net.OpError{Op: op, Net: network, Addr: givenAddr{network, address}, Err: err}
}

// givenAddr is an address as the caller wrote it.
type givenAddr struct{ network, address string }

func (a givenAddr) Network() string { return a.network }
func (a givenAddr) String() string  { return a.address }

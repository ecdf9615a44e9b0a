package qp

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"strings"

	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

// Config steers the link. Zero values choose for themselves.
type Config struct {
	// Device is the only device to use, as "mlx5_0", or port, as "mlx5_0:1".
	Device string
	// Interface is the only network interface whose GIDs may be used.
	Interface string
	// GIDIndex is the only entry of a GID table that may be used.
	GIDIndex *int

	ServiceLevel, TrafficClass int
	// PKey names the partition. Its membership bit is ignored.
	PKey int
	// RegistrationCache is the most bytes that stay registered between transfers.
	RegistrationCache int
	Logger            *slog.Logger
	// Strangers, set at both ends, leaves only frames: no memory and no queue pair
	// allows remote access, and the handshake carries no key or address.
	Strangers bool

	// System stands in for the host's devices, in tests: see package fake.
	System adapter.System
	// SmallestQueues is what the tightest memlock limit would force, for tests.
	SmallestQueues bool
}

const defaultRegistrationCache = 256 << 20

// settings is a Config that has been checked and completed.
type settings struct {
	Config

	port verbs.PortNum // split off Device; 0 for any
}

func (c Config) settle() (settings, error) {
	s := settings{Config: c}
	s.Interface = strings.TrimSpace(c.Interface)
	s.RegistrationCache = cmp.Or(c.RegistrationCache, defaultRegistrationCache)
	s.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	if c.System == nil {
		s.System = adapter.Host{}
	}

	device, port, hasPort := strings.Cut(c.Device, ":")
	s.Device = strings.TrimSpace(device)
	if hasPort {
		number, err := strconv.ParseUint(strings.TrimSpace(port), 10, 8)
		if err != nil || number == 0 || s.Device == "" {
			return s, fmt.Errorf("the device %q is not understood: write it as mlx5_0, or as mlx5_0:1 with a port from 1", c.Device)
		}
		s.port = verbs.PortNum(number)
	}

	for _, r := range []struct {
		name        string
		value, most int
	}{
		{"GID index", *cmp.Or(c.GIDIndex, new(0)), math.MaxUint8},
		{"service level", c.ServiceLevel, 15},
		{"traffic class", c.TrafficClass, math.MaxUint8},
		{"partition key", c.PKey, math.MaxUint16},
		{"registration cache size", c.RegistrationCache, math.MaxInt},
	} {
		if r.value < 0 || r.value > r.most {
			return s, fmt.Errorf("the %s is %d: it must be from 0 to %d", r.name, r.value, r.most)
		}
	}
	return s, nil
}

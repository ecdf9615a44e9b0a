package session

import (
	"log/slog"
	"time"

	"github.com/ibex-rdma/ibex/internal/config"
)

// Options configure a session. The zero value suits most programs. Each field
// but Name and Logger has an IBEX_* variable, which overrides it.
type Options struct {
	// Name pairs sessions across processes: the n-th session of a name here
	// talks to the n-th of that name elsewhere. A library should use its own.
	Name string
	// Logger receives warnings and diagnostics. By default warnings go to stderr.
	Logger *slog.Logger
	// ThreadLevel declares how the program calls the session; by default, [ThreadMultiple].
	ThreadLevel ThreadLevel

	// Link lists the links that may be used, best first; by default "shm,rc,tcp".
	Link string
	// Device names the RDMA device, as "mlx5_0" or "mlx5_0:1". If it is set and
	// cannot be used, Init fails.
	Device string
	// Interface names the network interface whose address RoCE uses.
	Interface string
	// GIDIndex overrides the choice of GID.
	GIDIndex *int
	// ServiceLevel, TrafficClass and PKey place RDMA traffic within the fabric.
	ServiceLevel, TrafficClass, PKey int

	// EagerLimit is the default of [HintEagerLimit], in bytes.
	EagerLimit int
	// RegistrationCache caps the bytes that stay registered between transfers.
	RegistrationCache int

	// Linger is how long a freed session waits without progress; by default 30 s.
	Linger time.Duration
	// Grace is how long a transfer that is too far along to cancel may stall,
	// once its caller has given up, before its connection is cut; by default 2 s.
	Grace time.Duration
	// Liveness is how soon a cut wire is noticed; by default 15 s.
	Liveness time.Duration
	// StartTimeout is how long the job may take to form; by default 5 min.
	StartTimeout time.Duration

	// Rank and Size place this process in its job, where no launcher does.
	Rank, Size int
	// Root is rank 0's host:port, and JobKey the job's secret.
	Root, JobKey string
}

// ThreadLevel says how many calls a program may have under way in one session.
type ThreadLevel = config.ThreadLevel

// The thread levels. Goroutines have no main thread, so the first three all
// mean one call at a time.
const (
	ThreadSingle     = config.ThreadSingle
	ThreadFunneled   = config.ThreadFunneled
	ThreadSerialized = config.ThreadSerialized
	ThreadMultiple   = config.ThreadMultiple
)

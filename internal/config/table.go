package config

import (
	"math"
	"strconv"
	"time"
)

// The variables through which a launcher describes a job.
const (
	EnvRank   = "IBEX_RANK"
	EnvSize   = "IBEX_SIZE"
	EnvRoot   = "IBEX_ROOT"
	EnvJobKey = "IBEX_JOB_KEY"
)

// The variables through which a parent speaks to the job that it spawns.
const (
	EnvParent      = "IBEX_PARENT"
	EnvMemoryKinds = "IBEX_MEMORY_ALLOC_KINDS"
)

// EnvPodIndex is how Kubernetes numbers the pods of an indexed Job.
const EnvPodIndex = "JOB_COMPLETION_INDEX"

// MaxRanks is the size limit of a job.
const MaxRanks = 1 << 16

// A setting is one row of the table.
type setting struct {
	name     string // the environment variable
	field    string // the field of Options, if there is one
	fallback string // the default; empty leaves the field zero
	help     string
	secret   bool
	binding
}

// A binding ties a setting's type to its place in the state.
type binding struct {
	kind   string
	parse  func(*state, string) error
	format func(*state) string // empty for the zero value
}

var table = []setting{
	{
		name: "IBEX_LINK", field: "Link", fallback: "shm,rc,tcp",
		binding: bind("list", func(s *state) *string { return &s.Link }, parseLinks, verbatim),
		help:    "The links that may be used, best first, out of `shm`, `rc` and `tcp`. One that is left out is never used.",
	}, {
		name: "IBEX_DEVICE", field: "Device",
		binding: bind("name[:port]", func(s *state) *string { return &s.Device }, parseDevice, verbatim),
		help:    "The RDMA device, such as `mlx5_0` or `mlx5_0:1`. A named device is mandatory. Unset, ibex chooses.",
	}, {
		name: "IBEX_INTERFACE", field: "Interface",
		binding: text("name", func(s *state) *string { return &s.Interface }),
		help:    "The network interface whose GID RoCE uses. Unset, ibex chooses.",
	}, {
		name: "IBEX_GID_INDEX", field: "GIDIndex",
		binding: bind("0 to 255", func(s *state) **int { return &s.GIDIndex }, parseGIDIndex, func(i *int) string { return strconv.Itoa(*i) }),
		help:    "The entry of the port's GID table to use. Unset, ibex chooses.",
	}, {
		name: "IBEX_SERVICE_LEVEL", field: "ServiceLevel", fallback: "0",
		binding: integer(0, 15, func(s *state) *int { return &s.ServiceLevel }),
		help:    "The service level of queue pairs.",
	}, {
		name: "IBEX_TRAFFIC_CLASS", field: "TrafficClass", fallback: "0",
		binding: integer(0, math.MaxUint8, func(s *state) *int { return &s.TrafficClass }),
		help:    "The traffic class of queue pairs. On RoCE v2 it is the DSCP value times 4, plus the ECN bits.",
	}, {
		name: "IBEX_PKEY", field: "PKey",
		binding: bind("0 to 0xffff", func(s *state) *int { return &s.PKey }, between(0, math.MaxUint16), hexadecimal),
		help:    "The partition key, such as `0x8001`. Unset or 0, the port's default partition.",
	}, {
		name: "IBEX_EAGER_LIMIT", field: "EagerLimit",
		binding: bind("size", func(s *state) *int { return &s.EagerLimit }, ParseSize, formatSize),
		help:    "The largest message that is sent without waiting for its receive. Unset or 0, the most that the link's frame holds.",
	}, {
		name: "IBEX_REGISTRATION_CACHE", field: "RegistrationCache", fallback: "256MiB",
		binding: bind("size", func(s *state) *int { return &s.RegistrationCache }, parseCap, formatSize),
		help:    "The most memory that stays registered between transfers. To keep none, set the variable to 0 or the option to 1.",
	}, {
		name: "IBEX_THREAD_LEVEL", field: "ThreadLevel", fallback: "multiple",
		binding: bind("level", func(s *state) *ThreadLevel { return &s.ThreadLevel }, parseThreadLevel, ThreadLevel.String),
		help:    "`single`, `funneled`, `serialized` or `multiple`; also `MPI_THREAD_*` and 0 to 3. It stands in for the level that the program asked for.",
	}, {
		name: "IBEX_LINGER", field: "Linger", fallback: "30s",
		binding: duration(func(s *state) *time.Duration { return &s.Linger }),
		help:    "How long a freed session waits without progress.",
	}, {
		name: "IBEX_GRACE", field: "Grace", fallback: "2s",
		binding: duration(func(s *state) *time.Duration { return &s.Grace }),
		help:    "How long a transfer that has begun may stall past its caller's deadline before the connection is cut.",
	}, {
		name: "IBEX_LIVENESS", field: "Liveness", fallback: "15s",
		binding: duration(func(s *state) *time.Duration { return &s.Liveness }),
		help:    "A cut wire is noticed within this time, or within 3s if it is less. A stopped process is not dead.",
	}, {
		name: "IBEX_START_TIMEOUT", field: "StartTimeout", fallback: "5m",
		binding: duration(func(s *state) *time.Duration { return &s.StartTimeout }),
		help:    "How long the job may take to form.",
	}, {
		name: "IBEX_LOG", fallback: "warn",
		binding: bind("level", func(s *state) *string { return &s.logLevel }, parseLogLevel, verbatim),
		help:    "What is logged on stderr: `debug`, `info`, `warn`, `error` or `off`. It has no effect on a program's own `Options.Logger`.",
	}, {
		name: EnvRank, field: "Rank",
		binding: integer(0, MaxRanks-1, func(s *state) *int { return &s.Rank }),
		help:    "This process's rank in its job. With `IBEX_SIZE` set, it defaults to Kubernetes' `JOB_COMPLETION_INDEX`.",
	}, {
		name: EnvSize, field: "Size",
		binding: integer(1, MaxRanks, func(s *state) *int { return &s.Size }),
		help:    "The number of processes in the job. With no launcher, a process is a job of one.",
	}, {
		name: EnvRoot, field: "Root",
		binding: bind("host:port", func(s *state) *string { return &s.Root }, parseHostPort, verbatim),
		help:    "Where rank 0 listens. With a loopback address, every rank listens on loopback only.",
	}, {
		name: EnvJobKey, field: "JobKey", secret: true,
		binding: text("text", func(s *state) *string { return &s.JobKey }),
		help:    "The secret that the job's processes prove to each other. Make it long and random, as `openssl rand -hex 16` does.",
	}, {
		name: EnvParent, secret: true,
		binding: text("text", func(s *state) *string { return &s.inherited.Parent }),
		help:    "Set by `Session.Spawn`: how a child reaches its parent.",
	}, {
		name:    EnvMemoryKinds,
		binding: text("list", func(s *state) *string { return &s.inherited.MemoryKinds }),
		help:    "The hint `mpi_memory_alloc_kinds` of the world communicator. `Session.Spawn` sets it for its children.",
	},
}

func bind[T comparable](kind string, at func(*state) *T, parse func(string) (T, error), format func(T) string) binding {
	return binding{
		kind: kind,
		parse: func(s *state, text string) (err error) {
			*at(s), err = parse(text)
			return err
		},
		format: func(s *state) string {
			var zero T
			if *at(s) == zero {
				return ""
			}
			return format(*at(s))
		},
	}
}

func text(kind string, at func(*state) *string) binding {
	return bind(kind, at, func(s string) (string, error) { return s, nil }, verbatim)
}

func integer(least, most int, at func(*state) *int) binding {
	return bind(strconv.Itoa(least)+" to "+strconv.Itoa(most), at, between(least, most), strconv.Itoa)
}

func duration(at func(*state) *time.Duration) binding {
	return bind("duration", at, parseDuration, time.Duration.String)
}

func verbatim(s string) string { return s }

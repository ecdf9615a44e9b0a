package boot

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"

	"github.com/ibex-rdma/ibex/internal/config"
)

const (
	runAlone = "to run alone, set " + config.EnvRank + "=0 and " + config.EnvSize + "=1"
	setAll   = "set " + config.EnvRank + ", " + config.EnvSize + ", " + config.EnvRoot + " and " + config.EnvJobKey
)

// detectors are tried in order, innermost launcher first, since mpirun's ranks
// inherit the variables of the Slurm step or the pod that it runs in. Each
// returns nil if its launcher is not evident, and an error if it is but cannot
// be used. None waits for another rank.
var detectors = []func(config.Options) (Launcher, error){fromPMI, fromPMIx, refuseOthers, fromSlurm, refuseBarePod}

// Detect returns the launcher that the resolved options and the environment
// describe, or nil for a job of one. The settings win over any launcher.
func Detect(o config.Options) (Launcher, error) {
	if o.Size > 0 {
		return fromSettings(o)
	}
	for _, detect := range detectors {
		if l, err := detect(o); l != nil || err != nil {
			return l, err
		}
	}
	if o.Root != "" {
		return nil, fmt.Errorf("%s is set but %s and %s are not: set all three, or none for a job of one",
			config.EnvRoot, config.EnvRank, config.EnvSize)
	}
	return nil, nil
}

// refuseOthers keeps the ranks of a launcher that offers no usable store from
// each running as a job of one.
func refuseOthers(config.Options) (Launcher, error) {
	for _, other := range []struct{ variable, launcher, cure string }{
		{"PMI_PORT", "mpiexec in its port mode", "leave out -pmi-port"},
		{"OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun without PMIx", "use Open MPI 4 or later"},
		{"TORCHELASTIC_RUN_ID", "torchrun", "have a wrapper " + setAll},
	} {
		if os.Getenv(other.variable) != "" {
			return nil, fmt.Errorf("found %s (%s is set), with which no job can form: %s; %s", other.launcher, other.variable, other.cure, runAlone)
		}
	}
	return nil, nil
}

// refuseBarePod sees only pods without IBEX_SIZE: with it, config takes the index for the rank.
func refuseBarePod(config.Options) (Launcher, error) {
	index := os.Getenv(config.EnvPodIndex)
	if index == "" {
		return nil, nil
	}
	return nil, fmt.Errorf("found a Kubernetes indexed Job (%s=%s), which does not tell a pod its size: "+
		"set %s to the Job's completions, %s to pod 0's name and a port, such as JOB-0.SERVICE:7400, and %s from a Secret; %s",
		config.EnvPodIndex, index, config.EnvSize, config.EnvRoot, config.EnvJobKey, runAlone)
}

// taken replaces a variable that only one process can use, so that a rank's
// children do not take themselves for the rank.
const taken = "-1"

// envNumber reads a launcher's variable that holds a number from 0 to 2³²-1.
func envNumber(name string) (int, error) {
	n, err := strconv.ParseUint(os.Getenv(name), 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%s is %q, not a number", name, os.Getenv(name))
	}
	return int(n), nil
}

func envPlace(rankName, sizeName string) (Place, error) {
	rank, err := envNumber(rankName)
	if err != nil {
		return Place{}, err
	}
	size, err := envNumber(sizeName)
	if err != nil {
		return Place{}, err
	}
	return newPlace(rank, size)
}

func newPlace(rank, size int) (Place, error) {
	if rank >= size || size > config.MaxRanks {
		return Place{}, fmt.Errorf("rank %d of %d is out of range (a job has at most %d ranks)", rank, size, config.MaxRanks)
	}
	return Place{Rank: rank, Size: size}, nil
}

// loopback is where a job listens if its launcher says that it has one host.
var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

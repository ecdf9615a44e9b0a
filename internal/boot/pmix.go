package boot

import (
	"errors"
	"fmt"
	"os"

	"github.com/ibex-rdma/ibex/cgo"
	"github.com/ibex-rdma/ibex/internal/config"
)

const (
	envPMIxNamespace = "PMIX_NAMESPACE"
	envPMIxRank      = "PMIX_RANK"

	pmixMaxValue = 1 << 20
)

// fromPMIx detects PMIx, as served by Open MPI's mpirun and by srun --mpi=pmix.
// Only the server on this host knows the job's size, so it connects at once.
func fromPMIx(o config.Options) (Launcher, error) {
	if os.Getenv(envPMIxNamespace) == "" {
		return nil, nil
	}
	if os.Getenv(envPMIxRank) == taken {
		return nil, fmt.Errorf("found PMIx (%s is set), but this process is the child of a rank; %s", envPMIxNamespace, runAlone)
	}
	client, err := cgo.OpenPMIx()
	if err != nil {
		cure := "install libpmix.so.2 (Debian: libpmix2)"
		if _, loaded := errors.AsType[*cgo.PMIxError](err); loaded {
			cure = "put the launcher's own libpmix on LD_LIBRARY_PATH"
		} else if errors.Is(err, cgo.ErrDisabled) {
			cure = "build it with cgo"
		}
		return nil, fmt.Errorf("found PMIx (%s is set), but cannot use it: %w: %s, or start the job with srun --mpi=pmi2 or MPICH's mpiexec; %s",
			envPMIxNamespace, err, cure, runAlone)
	}
	place, err := pmixPlace(client)
	if err = errors.Join(err, os.Setenv(envPMIxRank, taken)); err != nil {
		return nil, fmt.Errorf("found PMIx, but cannot use it: %w", errors.Join(err, client.Finalize()))
	}
	return &storeLauncher{store: pmix{client}, name: "PMIx", place: place, maxValue: pmixMaxValue, key: o.JobKey}, nil
}

func pmixPlace(client *cgo.PMIx) (Place, error) {
	size, err := client.JobNumber(cgo.PMIX_JOB_SIZE)
	if err != nil {
		return Place{}, err
	}
	place, err := newPlace(int(client.Rank()), int(size))
	if local, unknown := client.JobNumber(cgo.PMIX_LOCAL_SIZE); unknown == nil && local == size {
		place.Loopback = loopback
	}
	return place, err
}

type pmix struct{ client *cgo.PMIx }

func (p pmix) put(key string, value []byte) error       { return p.client.Put(key, value) }
func (p pmix) fence() error                             { return p.client.Fence() }
func (p pmix) get(rank int, key string) ([]byte, error) { return p.client.Get(uint32(rank), key) }
func (p pmix) finish() error                            { return p.client.Finalize() }

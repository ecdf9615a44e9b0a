package boot

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/ibex-rdma/ibex/internal/config"
)

// Slurm numbers its own steps, such as salloc's shell, from here up.
const firstSpecialStep = 0xFFFFFFF0

// A step is what srun tells its tasks.
type step struct {
	job, id   int
	place     Place
	firstHost string
	oneHost   bool
}

// fromSlurm detects a step of srun that has no store. Its ranks meet at rank 0,
// as if they had been given the settings. A batch script's own shell is no step.
func fromSlurm(o config.Options) (Launcher, error) {
	if id, err := envNumber("SLURM_STEP_ID"); err != nil || id >= firstSpecialStep || inBatchScript() {
		return nil, nil
	}
	l, err := joinStep(o)
	if err != nil {
		return nil, fmt.Errorf("found srun without PMI, but %w; srun --mpi=pmi2 or --mpi=pmix needs none of this", err)
	}
	return l, nil
}

// inBatchScript asks the daemon that started our task, by its title. A script
// that was submitted from inside a step inherits all of that step's variables.
func inBatchScript() bool {
	status, _ := os.ReadFile("/proc/" + os.Getenv("SLURM_TASK_PID") + "/status") // a container may hide it
	_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
	daemon, _, _ := strings.Cut(rest, "\n")
	title, _ := os.ReadFile("/proc/" + daemon + "/cmdline")
	return strings.HasPrefix(string(title), "slurmstepd: ["+os.Getenv("SLURM_JOB_ID")+".batch]")
}

func joinStep(o config.Options) (Launcher, error) {
	s, err := readStep()
	if err != nil || s.place.Size == 1 {
		return nil, err
	}
	if o.Root == "" {
		if o.Root, err = s.root(); err != nil {
			return nil, err
		}
	}
	if o.JobKey == "" {
		if o.JobKey, err = homeKey(); err != nil {
			return nil, fmt.Errorf("the ranks have no secret: %w: put that right, or set %s", err, config.EnvJobKey)
		}
	}
	// Steps share the secret, so this keeps a rank from joining the wrong one.
	o.JobKey = fmt.Sprintf("%d.%d %s", s.job, s.id, o.JobKey)
	o.Rank, o.Size = s.place.Rank, s.place.Size
	return meet(o, fmt.Sprintf("either the nodes do not share ~/%s or %s, or another job has the port: use srun --mpi=pmi2 or --mpi=pmix",
		keyFile, config.EnvJobKey))
}

func readStep() (s step, err error) {
	var errs [4]error
	s.job, errs[0] = envNumber("SLURM_JOB_ID")
	s.id, errs[1] = envNumber("SLURM_STEP_ID")
	s.place, errs[2] = envPlace("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
	hosts := os.Getenv("SLURM_STEP_NODELIST")
	s.firstHost, errs[3] = firstHost(hosts)
	s.oneHost = s.firstHost == hosts
	return s, cmp.Or(errs[:]...)
}

func (s step) root() (string, error) {
	host := s.firstHost
	if s.oneHost {
		host = loopback.String()
	} else if here := os.Getenv("SLURMD_NODENAME"); s.place.Rank == 0 && here != "" && here != host {
		return "", fmt.Errorf("rank 0 is on %s and not on the step's first node, %s: set %s to its host and a free port", here, host, config.EnvRoot)
	}
	return net.JoinHostPort(host, strconv.Itoa(stepPort(s.job, s.id))), nil
}

// stepPort stays below the kernel's ephemeral ports. As the number of ports is
// prime, neither that many steps of one job nor the same step of that many
// consecutive jobs share one.
func stepPort(job, id int) int {
	const first, ports, stride = 20000, 9973, 617
	return first + (job*stride+id)%ports
}

var (
	// hostRanges matches [01-04,07], and captures the first number.
	hostRanges = regexp.MustCompile(`\[(\d+)(?:-\d+)?(?:,\d+(?:-\d+)?)*\]`)
	hostName   = regexp.MustCompile(`^[\w.-]{1,253}$`)
)

// firstHost reads a compressed list, such as rack[1-2]n[01-04,07],gpu3, without expanding it.
func firstHost(list string) (string, error) {
	host, _, _ := strings.Cut(hostRanges.ReplaceAllString(list, "$1"), ",")
	if !hostName.MatchString(host) {
		return "", fmt.Errorf("SLURM_STEP_NODELIST is %.80q, not a list of hosts", list)
	}
	return host, nil
}

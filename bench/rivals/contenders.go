package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// contender is a system in one of its settings.
type contender struct {
	name    string
	command []string // up to SECONDS NAME:ARG...
	runs    func(workload string) bool
}

const (
	ibex      = "ibex"
	ibexAlloc = "ibex, Alloc"
)

func (c contender) without(workloads ...string) contender {
	runs := c.runs
	c.runs = func(workload string) bool { return runs(workload) && !slices.Contains(workloads, workload) }
	return c
}

func everything(string) bool { return true }

func isOurs(who string) bool { return strings.HasPrefix(who, ibex) }

// contenders lists ibex with its defaults, and each rival with its defaults and at its best.
func contenders(link string) ([]contender, error) {
	field := []contender{ours(ibex, link)}
	switch link {
	case "shm":
		fromAlloc := ours(ibexAlloc, link, "--alloc")
		fromAlloc.runs = func(workload string) bool { return workload == "bw" }
		return append(field, fromAlloc,
			openMPI("Open MPI", "--mca pml ob1 --mca btl self,sm"),
			openMPI("Open MPI, copying", "--mca pml ob1 --mca btl self,sm --mca smsc ^cma"),
			ucx("UCX", "-x UCX_TLS=self,sm"),
			ucx("UCX, copying", "-x UCX_TLS=self,posix"),
			mpich("MPICH", "-genv UCX_TLS self,sm"),
		), nil
	case "tcp":
		// On one host, Open MPI's own windows are shared memory whatever the transport.
		return append(field,
			openMPI("Open MPI", "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo").without("get", "put", "fetchadd", "cas"),
			ucx("UCX", "-x UCX_TLS=self,tcp -x UCX_NET_DEVICES=lo"),
		), nil
	case "rc":
		parent, err := os.ReadFile("/sys/class/infiniband/rxe0/parent")
		if err != nil {
			return nil, fmt.Errorf("rc is compared on rxe0; run this under softroce: %w", err)
		}
		return append(field,
			ucx("UCX", "-x UCX_TLS=self,rc_v -x UCX_NET_DEVICES=rxe0:1 -x UCX_IB_GID_INDEX=1"),
			mpich("MPICH, libfabric", "-genv MPIR_CVAR_NOLOCAL 1 -genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER verbs;ofi_rxm "+
				"-genv FI_OFI_RXM_USE_SRX 1 -genv FI_UNIVERSE_SIZE "+rankCount()+" -genv FI_VERBS_IFACE "+string(parent)),
		), nil
	}
	return nil, fmt.Errorf("no link %q; there are shm, tcp and rc", link)
}

// ours lets ib_bench start a pair itself. A larger job needs "ibex", from the same folder.
func ours(name, link string, flags ...string) contender {
	command := append([]string{*ibBench, "workloads", "--link", link}, flags...)
	if *ranks != 2 {
		launcher := filepath.Join(filepath.Dir(*ibBench), "ibex")
		command = slices.Concat([]string{launcher, "run", "--pin", "-n", rankCount(), "--"}, command)
	}
	return contender{name, command, everything}
}

func mpi(name, folder, flags string) contender {
	bin := filepath.Join(*mpiDir, folder, "bin")
	command := slices.Concat([]string{filepath.Join(bin, "mpiexec"), "-n", rankCount()}, strings.Fields(flags), []string{filepath.Join(bin, "ibex-workloads")})
	// A process can initialize MPI's world only once.
	return contender{name, command, everything}.without("init")
}

func openMPI(name, flags string) contender {
	if *ranks > runtime.NumCPU() {
		return mpi(name, "openmpi", "--map-by core:oversubscribe --bind-to core:overload-allowed "+flags)
	}
	return mpi(name, "openmpi", "--bind-to core "+flags)
}

func ucx(name, flags string) contender {
	return openMPI(name, "--mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any "+flags)
}

func mpich(name, flags string) contender {
	return mpi(name, "mpich", "-launcher fork -hosts 127.0.0.1 -bind-to core "+flags)
}

func rankCount() string { return strconv.Itoa(*ranks) }

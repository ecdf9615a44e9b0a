package boot

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/config"
)

// Real launchers are tested in test/launchers.

const inStep = "SLURM_JOB_ID=7 SLURM_STEP_ID=2 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NODELIST=n[08-11] "

// detectIn runs Detect with the given NAME=value words in the environment.
func detectIn(t *testing.T, env string) (Launcher, error) {
	t.Setenv("HOME", t.TempDir())
	for entry := range strings.FieldsSeq(env) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	o, err := config.Resolve(config.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	return Detect(o)
}

func TestJobsOfOne(t *testing.T) {
	for name, env := range map[string]string{
		"batch script":   "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4",
		"salloc's shell": inStep + "SLURM_STEP_ID=4294967290",
		"step of one":    inStep + "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1",
		"by settings":    inStep + "PMI_FD=-1 PMIX_NAMESPACE=x JOB_COMPLETION_INDEX=3 IBEX_RANK=0 IBEX_SIZE=1",
	} {
		t.Run(name, func(t *testing.T) {
			l, err := detectIn(t, env)
			require.NoError(t, err)
			assert.Nil(t, l)
		})
	}
}

func TestWhereMembersMeet(t *testing.T) {
	for name, c := range map[string]struct{ env, address string }{
		"step":              {inStep, "n08:24321"},
		"step of one node":  {inStep + "SLURM_STEP_NODELIST=n08", "127.0.0.1:24321"},
		"step with a root":  {inStep + "IBEX_ROOT=n08-ib:7400", "n08-ib:7400"},
		"pod":               {"JOB_COMPLETION_INDEX=1 IBEX_SIZE=4 IBEX_ROOT=j-0.s:1 IBEX_JOB_KEY=k", "j-0.s:1"},
		"settings in a pod": {"JOB_COMPLETION_INDEX=3 IBEX_RANK=1 IBEX_SIZE=4 IBEX_ROOT=h:1 IBEX_JOB_KEY=k", "h:1"},
	} {
		t.Run(name, func(t *testing.T) {
			l, err := detectIn(t, c.env) // dials nothing until Exchange
			require.NoError(t, err)
			assert.Equal(t, c.address, l.(*member).address)
			assert.Equal(t, [2]int{1, 4}, [2]int{l.Place().Rank, l.Place().Size})
		})
	}
}

func TestEvidentLauncherIsNeverIgnored(t *testing.T) {
	for want, env := range map[string]string{
		"leave out -pmi-port":            inStep + "PMI_PORT=h:1",
		"mpirun without PMIx":            "OMPI_COMM_WORLD_SIZE=2",
		"found torchrun":                 "TORCHELASTIC_RUN_ID=none",
		"found PMI_FD=x":                 inStep + "PMI_FD=x",
		"found a Kubernetes indexed Job": "JOB_COMPLETION_INDEX=0",
		"JOB_COMPLETION_INDEX: ":         "JOB_COMPLETION_INDEX=x IBEX_SIZE=2",
		"rank 4 of 4":                    inStep + "SLURM_PROCID=4",
		"SLURM_STEP_NUM_TASKS is":        inStep + "SLURM_STEP_NUM_TASKS=",
		"not a list of hosts":            inStep + "SLURM_STEP_NODELIST=n[1-",
		"rank 0 is on n09":               inStep + "SLURM_PROCID=0 SLURMD_NODENAME=n09",
		"or set IBEX_JOB_KEY":            inStep + "HOME=",
	} {
		t.Run(want, func(t *testing.T) {
			_, err := detectIn(t, env)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestOnlyAnInheritedPairIsTakenForPMI(t *testing.T) {
	keep := func(fd int, err error) int {
		require.NoError(t, err)
		t.Cleanup(func() { unix.Close(fd) })
		return fd
	}
	pair := func(kind int) int {
		fds, err := unix.Socketpair(unix.AF_UNIX, kind, 0)
		keep(fds[1], err)
		return fds[0]
	}
	service, err := net.Listen("unix", "@ibex-test-"+strconv.Itoa(os.Getpid()))
	require.NoError(t, err)
	defer service.Close()
	client := keep(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0))
	require.NoError(t, unix.Connect(client, &unix.SockaddrUnix{Name: service.Addr().String()}))

	const place = "PMI_RANK=0 PMI_SIZE=2 PMI_FD="
	for name, fd := range map[string]int{
		"closed":             1 << 20,
		"a file":             keep(unix.Open(filepath.Join(t.TempDir(), "data"), unix.O_CREAT|unix.O_RDWR, 0o600)),
		"our own pair":       keep(pair(unix.SOCK_STREAM|unix.SOCK_CLOEXEC), nil),
		"datagrams":          keep(pair(unix.SOCK_DGRAM), nil),
		"a service's client": client,
	} {
		_, err := detectIn(t, place+strconv.Itoa(fd))
		assert.ErrorContains(t, err, "not a launcher's socket", name)
	}

	l, err := detectIn(t, place+strconv.Itoa(pair(unix.SOCK_STREAM)))
	require.NoError(t, err)
	assert.Equal(t, taken, os.Getenv("PMI_FD"))
	assert.NoError(t, l.Close())
}

func TestFirstHost(t *testing.T) {
	for list, want := range map[string]string{
		"a": "a", "a,b": "a", "n[007-010,3],gpu1": "n007", "a1,n[2-3]": "a1",
		"rack[1-2]n[01,04]-ib.site": "rack1n01-ib.site", "n[1-999999999999]": "n1",
		"": "", ",a": "", "n[]": "", "n[1,2": "", "n[a-b]": "",
	} {
		host, err := firstHost(list)
		assert.Equal(t, want, host, list)
		assert.Equal(t, want == "", err != nil, list)
	}
}

func FuzzFirstHost(f *testing.F) {
	f.Add("rack[1-2]n[01-04,07],gpu3")
	f.Fuzz(func(t *testing.T, list string) {
		if host, err := firstHost(list); err == nil {
			require.NotEmpty(t, host)
			require.False(t, strings.ContainsAny(host, "[],: \n"), host)
		}
	})
}

func TestNeighbouringStepsHaveTheirOwnPorts(t *testing.T) {
	ports := map[int]bool{}
	for job := range 16 {
		for id := range 500 {
			port := stepPort(67_000_000+job, id)
			require.True(t, port >= 20000 && port < 30000 && !ports[port], "job %d, step %d: port %d", job, id, port)
			ports[port] = true
		}
	}
}

func TestRacingRanksMakeOneKey(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	keys := make([]string, 16)
	var ranks sync.WaitGroup
	for i := range keys {
		ranks.Go(func() {
			var err error
			keys[i], err = homeKey()
			assert.NoError(t, err)
		})
	}
	ranks.Wait()
	for _, key := range keys {
		assert.Equal(t, keys[0], key)
	}
	path := filepath.Join(home, keyFile)
	files, _ := filepath.Glob(filepath.Dir(path) + "/*")
	assert.Equal(t, []string{path}, files)

	require.NoError(t, os.Truncate(path, 3))
	_, err := homeKey()
	assert.ErrorContains(t, err, "fewer than 16 characters")
	require.NoError(t, os.Chmod(path, 0o640))
	_, err = homeKey()
	assert.ErrorContains(t, err, "mode 0600")
}

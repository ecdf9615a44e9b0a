// Package launchers tests the ring example under real launchers.
package launchers

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// patience bounds anything that should take a second or two.
const patience = time.Minute

// The first argument with which the test binary is a rank.
var roles = map[string]func(args []string) error{"parent": parent, "measured": measured}

// binaries is the folder of what build has made.
var binaries string

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		if err := roles[os.Args[1]](os.Args[2:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	// The tests may themselves run in an allocation, whose cluster they must not use.
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		family, _, _ := strings.Cut(name, "_")
		if slices.Contains([]string{"SLURM", "SLURMD", "SBATCH", "SRUN", "SALLOC", "PMI", "PMIX", "OMPI", "HYDRA"}, family) {
			os.Unsetenv(name)
		}
	}
	var err error
	if binaries, err = os.MkdirTemp("", "launchers"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(binaries)
	m.Run()
}

// build compiles a program of this module, once, and returns its path.
func build(t testing.TB, pkg string, env ...string) string {
	t.Helper()
	if rxetest.InVM() {
		t.Skip("launchers are tested on the host")
	}
	path := filepath.Join(binaries, filepath.Base(pkg)+strings.Join(env, ""))
	path = strings.ReplaceAll(path, "=", "")
	if _, err := os.Stat(path); err != nil {
		cmd := exec.CommandContext(t.Context(), "go", "build", "-o", path, "../../"+pkg)
		cmd.Env = append(os.Environ(), env...)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	return path
}

func ring(t testing.TB) string { return build(t, "examples/ring") }

func self(t testing.TB) string {
	path, err := os.Executable()
	require.NoError(t, err)
	return path
}

// need returns the path of a program from a Debian package.
func need(t testing.TB, program, debianPackage string) string {
	t.Helper()
	if rxetest.InVM() {
		t.Skip("launchers are tested on the host")
	}
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	rxetest.Missing(t, fmt.Sprintf("%s (apt-get install %s)", program, debianPackage))
	return ""
}

// A command is a program, its first arguments, and what it adds to the environment.
type command struct{ args, env []string }

func (c command) with(args ...string) command { return command{slices.Concat(c.args, args), c.env} }
func (c command) setting(env ...string) command {
	return command{c.args, slices.Concat(c.env, env)}
}

func (c command) prepare(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.args[0], c.args[1:]...)
	cmd.Env = slices.Concat(os.Environ(), []string{"GORACE=atexit_sleep_ms=0"}, c.env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // lets it end its ranks
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

type outcome struct {
	stdout, stderr string
	err            error
}

func (c command) run(t testing.TB) outcome {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience) // it also serves cleanups
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := c.prepare(ctx)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	return outcome{stdout.String(), stderr.String(), err}
}

// lines returns the output of a command that must have succeeded.
func (o outcome) lines(t testing.TB) []string {
	t.Helper()
	require.NoError(t, o.err, "%s%s", o.stdout, o.stderr)
	return strings.Split(strings.TrimSpace(o.stdout), "\n")
}

// failure returns the complaint of a command that must have failed.
func (o outcome) failure(t testing.TB) string {
	t.Helper()
	require.Error(t, o.err, "%s%s", o.stdout, o.stderr)
	return o.stderr
}

// greetings is what the ring example prints in a job of the given size.
func greetings(size int) (lines []string) {
	for rank := range size {
		lines = append(lines, fmt.Sprintf(`rank %d of %d got "hello from rank %d"`, rank, size, (rank+size-1)%size))
	}
	return lines
}

// reservePort holds a port of loopback for a server that will name it. While it
// is bound without listening, nobody who asks for a free port gets it.
func reservePort(t testing.TB) int {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { syscall.Close(fd) })
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	require.NoError(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	bound, err := syscall.Getsockname(fd)
	require.NoError(t, err)
	return bound.(*syscall.SockaddrInet4).Port
}

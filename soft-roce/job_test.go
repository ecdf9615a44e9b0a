package softroce_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
)

// inBothModes runs a test in a VM and on a host with a device. One machine
// seldom allows both: the second is usually the guest of an outer softroce.
func inBothModes(t *testing.T, test func(t *testing.T, opts softroce.Options)) {
	t.Run("vm", func(t *testing.T) {
		vmtest.Require(t)
		test(t, softroce.Options{Mode: softroce.ModeVM})
	})
	t.Run("host", func(t *testing.T) {
		rxetest.Device(t)
		test(t, softroce.Options{Mode: softroce.ModeHost})
	})
}

// startScript starts a shell script and returns once it has printed a line.
func startScript(ctx context.Context, t *testing.T, opts softroce.Options, script string) *softroce.Job {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { r.Close(); w.Close() })
	opts.Stdout = w
	job, err := softroce.Start(ctx, opts, "sh", "-c", script)
	require.NoError(t, err)
	_, err = bufio.NewReader(r).ReadString('\n')
	require.NoError(t, err)
	return job
}

func exitOf(t *testing.T, err error) *softroce.ExitError {
	t.Helper()
	var exit *softroce.ExitError
	require.ErrorAs(t, err, &exit)
	return exit
}

func TestEverythingCarriesThrough(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts softroce.Options) {
		const awkward = "a b,c=d'\"$(x)*\\\n\xff"
		input := make([]byte, 1<<20+1)
		_, _ = rand.NewChaCha8([32]byte{}).Read(input)
		var stdout, stderr bytes.Buffer
		opts.Dir = filepath.Join(t.TempDir(), awkward)
		require.NoError(t, os.Mkdir(opts.Dir, 0o755))
		opts.Env = append(os.Environ(), "AWKWARD="+awkward)
		opts.Stdin, opts.Stdout, opts.Stderr = bytes.NewReader(input), &stdout, &stderr

		err := softroce.Run(t.Context(), opts, "sh", "-ec", `
			tee copy
			printf '%s|' "$@" "$AWKWARD" "$PWD" "$(cat /sys/class/infiniband/$SOFTROCE_DEVICE/node_desc)" >&2
			exit 42`, "sh", awkward, "")

		assert.Equal(t, 42, exitOf(t, err).Code())
		assert.Equal(t, strings.Join([]string{awkward, "", awkward, opts.Dir, "rxe", ""}, "|"), stderr.String())
		assert.True(t, bytes.Equal(input, stdout.Bytes()), "stdout differs from stdin")
		written, err := os.ReadFile(filepath.Join(opts.Dir, "copy"))
		require.NoError(t, err)
		assert.True(t, bytes.Equal(input, written), "the file differs from stdin")
	})
}

func TestASignalPassesUnreadInput(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts softroce.Options) {
		opts.Stdin = io.LimitReader(rand.NewChaCha8([32]byte{}), 1<<30)
		job := startScript(t.Context(), t, opts, "echo; exec sleep 600")
		job.Signal(syscall.SIGUSR1)
		assert.Equal(t, 128+int(syscall.SIGUSR1), exitOf(t, job.Wait()).Code())
	})
}

func TestTheContextEndsTheJob(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts softroce.Options) {
		ctx, cancel := context.WithCancelCause(t.Context())
		job := startScript(ctx, t, opts, "trap '' TERM INT; echo; sleep 600")
		reason := errors.New("enough")
		cancel(reason)
		assert.ErrorIs(t, job.Wait(), reason)
	})
}

func TestAFileThatIsNoProgramIsReported(t *testing.T) {
	inBothModes(t, func(t *testing.T, opts softroce.Options) {
		opts.Dir = t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(opts.Dir, "data"), []byte("no program"), 0o755))
		var failed *exec.Error
		require.ErrorAs(t, softroce.Run(t.Context(), opts, "./data"), &failed)
		assert.ErrorIs(t, failed, syscall.ENOEXEC)
	})
}

func TestAGuestPanicShowsTheConsole(t *testing.T) {
	vmtest.Require(t)
	if os.Geteuid() != 0 {
		t.Skip("only root can make the guest's kernel panic")
	}
	// The first command makes sure that nothing but a guest is ever crashed.
	err := softroce.Run(t.Context(), softroce.Options{Mode: softroce.ModeVM},
		"sh", "-c", "test -d /run/softroce && echo c >/proc/sysrq-trigger")
	assert.ErrorContains(t, err, "Kernel panic - not syncing: sysrq triggered crash")
}

// runStockPair runs a stock tool as server on host 0 and as client on host 1,
// and returns their output and the number of retries that each device counted.
func runStockPair(t *testing.T, opts softroce.Options, debianPackage string, command ...string) string {
	vmtest.Require(t)
	if _, err := exec.LookPath(command[0]); err != nil {
		rxetest.Missing(t, command[0]+" (apt-get install "+debianPackage+")")
	}
	var output bytes.Buffer
	opts.Hosts, opts.Dir, opts.Stdout, opts.Stderr = 2, t.TempDir(), &output, &output
	// Host 1 learns through the shared folder that host 0 listens, on port 0x4853.
	const script = `
		if [ "$IBEX_RANK" = 0 ]; then
			(until grep -q :4853 /proc/net/tcp*; do sleep 0.1; done; touch listening) &
			"$@"
		else
			until [ -e listening ]; do sleep 0.1; done
			"$@" "${IBEX_ROOT%:*}"
		fi
		echo retries $(cat /sys/class/infiniband/rxe0/ports/1/hw_counters/completer_retry_err)`
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	err := softroce.Run(ctx, opts, append([]string{"sh", "-ec", script, "sh"}, command...)...)
	require.NoError(t, err, output.String())
	return output.String()
}

func TestStockPingPongCrossesTheWire(t *testing.T) {
	opts := softroce.Options{MTU: []int{9000, 1500}, Delay: []time.Duration{time.Millisecond}}
	output := runStockPair(t, opts, "ibverbs-utils", "ibv_rc_pingpong", "-g", "1", "-n", "50", "-c")
	assert.Equal(t, 2, strings.Count(output, "50 iters in"), output)
	assert.NotContains(t, output, "invalid data")
}

// ibv_rc_pingpong will not do here. It has no closing handshake, so when the
// last acknowledgement is lost, one end retries for ever against an absent peer.
func TestLossMakesTheDeviceRetry(t *testing.T) {
	opts := softroce.Options{Loss: []float64{0.02}}
	output := runStockPair(t, opts, "perftest", "ib_write_bw", "-x", "1", "-F", "-s", "4096", "-n", "300", "-t", "8")
	assert.Regexp(t, "retries [1-9]", output)
}

func TestOneFailedHostEndsTheJob(t *testing.T) {
	vmtest.Require(t)
	t.Parallel() // it mostly waits
	err := softroce.Run(t.Context(), softroce.Options{Hosts: 2}, "sh", "-c", `[ "$IBEX_RANK" = 0 ] || exit 3; sleep 6000`)
	exit := exitOf(t, err)
	assert.Equal(t, 1, exit.Host)
	assert.Equal(t, 3, exit.Code())
}

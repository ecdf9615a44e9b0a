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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// onHost gives the options for a host with a device, which is usually the guest
// of an outer softroce. The tests that boot a VM are in vm_test.go.
func onHost(t *testing.T) softroce.Options {
	rxetest.Device(t)
	return softroce.Options{Mode: softroce.ModeHost}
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

func TestEverythingCarriesThroughOnTheHost(t *testing.T) { checkEverythingCarriesThrough(t, onHost(t)) }

func checkEverythingCarriesThrough(t *testing.T, opts softroce.Options) {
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
}

func TestASignalPassesUnreadInput(t *testing.T) {
	opts := onHost(t)
	opts.Stdin = io.LimitReader(rand.NewChaCha8([32]byte{}), 1<<30)
	job := startScript(t.Context(), t, opts, "echo; exec sleep 600")
	job.Signal(syscall.SIGUSR1)
	assert.Equal(t, 128+int(syscall.SIGUSR1), exitOf(t, job.Wait()).Code())
}

func TestTheContextEndsTheJob(t *testing.T) {
	opts := onHost(t)
	ctx, cancel := context.WithCancelCause(t.Context())
	job := startScript(ctx, t, opts, "trap '' TERM INT; echo; sleep 600")
	reason := errors.New("enough")
	cancel(reason)
	assert.ErrorIs(t, job.Wait(), reason)
}

func TestAFileThatIsNoProgramIsReportedOnTheHost(t *testing.T) {
	checkAFileThatIsNoProgramIsReported(t, onHost(t))
}

func checkAFileThatIsNoProgramIsReported(t *testing.T, opts softroce.Options) {
	opts.Dir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(opts.Dir, "data"), []byte("no program"), 0o755))
	var failed *exec.Error
	require.ErrorAs(t, softroce.Run(t.Context(), opts, "./data"), &failed)
	assert.ErrorIs(t, failed, syscall.ENOEXEC)
}

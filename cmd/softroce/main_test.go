package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
)

// TestMain makes the test binary the command when it is called by that name.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "softroce" {
		main()
		return
	}
	m.Run()
}

func commandPath(t *testing.T) string {
	self, err := os.Executable()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "softroce")
	require.NoError(t, os.Symlink(self, path))
	return path
}

// startScript runs a script in a VM and returns once it has printed a line.
func startScript(t *testing.T, script string) *exec.Cmd {
	vmtest.Require(t)
	cmd := exec.CommandContext(t.Context(), commandPath(t), "run", "--mode=vm", "sh", "-c", script)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return cmd
}

func checkFailure(t *testing.T, args string, status int, complaint string) {
	cmd := exec.CommandContext(t.Context(), commandPath(t), strings.Fields(args)...)
	output, _ := cmd.CombinedOutput()
	assert.Equal(t, status, cmd.ProcessState.ExitCode(), args)
	assert.Contains(t, string(output), complaint, args)
}

func TestOwnFailuresHaveTheirOwnStatus(t *testing.T) {
	checkFailure(t, "run -- no-such-command", statusNotFound, "no-such-command")
	checkFailure(t, "run -- /etc/passwd", statusCannotExecute, "permission denied")
	checkFailure(t, "run --hosts 2 --cut 2@1s -- true", statusFailed, "--hosts 3")
}

func TestTimeoutCoversTheBoot(t *testing.T) {
	vmtest.Require(t)
	checkFailure(t, "run --mode VM --timeout 500ms -- sleep 600", statusTimedOut, "timed out after 500ms")
}

func TestCtrlCReachesTheCommandAndNotQEMU(t *testing.T) {
	cmd := startScript(t, "trap 'exit 7' INT; echo; while :; do sleep 1; done")
	require.NoError(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
	require.Error(t, cmd.Wait())
	assert.Equal(t, 7, cmd.ProcessState.ExitCode())
}

func TestQEMUDoesNotOutliveSIGKILL(t *testing.T) {
	cmd := startScript(t, "echo; sleep 600")
	stats, err := filepath.Glob("/proc/[0-9]*/stat")
	require.NoError(t, err)
	// state returns a process's state letter and its parent, or nothing once it is gone.
	state := func(stat string) (letter, parent string) {
		text, _ := os.ReadFile(stat)
		_, _ = fmt.Sscan(string(text[bytes.LastIndexByte(text, ')')+1:]), &letter, &parent)
		return letter, parent
	}
	var children []string
	for _, stat := range stats {
		if _, parent := state(stat); parent == strconv.Itoa(cmd.Process.Pid) {
			children = append(children, stat)
		}
	}
	require.Len(t, children, 1)

	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())
	assert.Eventually(t, func() bool {
		letter, _ := state(children[0])
		return letter == "" || letter == "Z"
	}, time.Minute, 10*time.Millisecond)
}

func TestGoTestWritesACoverageProfile(t *testing.T) {
	vmtest.Require(t)
	profile := filepath.Join(t.TempDir(), "cover.out")
	cmd := exec.CommandContext(t.Context(), "go", "test", "-count=1",
		"-exec", fmt.Sprintf("%q run --mode vm --", commandPath(t)), "-coverprofile", profile, "../../soft-roce/rxetest")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	text, err := os.ReadFile(profile)
	require.NoError(t, err)
	assert.Regexp(t, `(?m)rxetest\.go:\S+ \d+ 1$`, string(text))
}

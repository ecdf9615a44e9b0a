//go:build !race

// A boot costs seconds, so these tests run in one pass only, and each asks much of its VM.

package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
)

// inVM prepares a subcommand that boots a VM.
func inVM(t *testing.T, subcommand string, args ...string) *exec.Cmd {
	vmtest.Require(t)
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, commandPath(t), append([]string{subcommand, "--mode=vm"}, args...)...)
	cmd.Stderr = os.Stderr
	return cmd
}

func TestTimeoutCoversTheBoot(t *testing.T) {
	vmtest.Require(t)
	checkFailure(t, "run --mode VM --timeout 500ms -- sleep 600", statusTimedOut, "timed out after 500ms")
}

func TestADefaultGuestAndCtrlCPastUnreadInput(t *testing.T) {
	cmd := inVM(t, "run", "--cpus=3", "sh", "-c", `trap 'exit 7' INT
		echo $(id -u) $(id -g) $(ulimit -l) $(tail -n +2 /proc/net/route | wc -l) route $(grep -c ^processor /proc/cpuinfo) processors
		while :; do sleep 1; done`)
	endless, err := os.Open("/dev/zero")
	require.NoError(t, err)
	defer endless.Close()
	cmd.Stdin, cmd.SysProcAttr = endless, &syscall.SysProcAttr{Setpgid: true}
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf("%d %d unlimited 1 route 3 processors\n", os.Geteuid(), os.Getegid()), line)

	require.NoError(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
	require.Error(t, cmd.Wait())
	assert.Equal(t, 7, cmd.ProcessState.ExitCode())
}

func TestAShellWithMemlockAndNet(t *testing.T) {
	cmd := inVM(t, "shell", "--memlock", "64K", "--net")
	if _, err := exec.LookPath("ibv_rc_pingpong"); err != nil {
		rxetest.Missing(t, "ibv_rc_pingpong (apt-get install ibverbs-utils)")
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "from the host")
	}))
	defer server.Close()
	keyboard, tty, err := pty.Open()
	require.NoError(t, err)
	defer keyboard.Close()
	resize := func(rows uint16) { require.NoError(t, pty.Setsize(keyboard, &pty.Winsize{Rows: rows, Cols: 200})) }
	settings := func() *unix.Termios {
		termios, err := unix.IoctlGetTermios(int(keyboard.Fd()), unix.TCGETS)
		require.NoError(t, err)
		return termios
	}
	screen := bufio.NewReader(keyboard)
	// enter types keys, and reads the screen as far as the answer.
	enter := func(keys, answer string) {
		_, err := io.WriteString(keyboard, keys)
		require.NoError(t, err)
		for seen := ""; !strings.HasSuffix(seen, answer); {
			b, err := screen.ReadByte()
			require.NoError(t, err, "waiting for %q after:\n%s", answer, seen)
			seen += string(b)
		}
	}

	resize(31)
	before := settings()
	cmd.Env = append(os.Environ(), "SHELL=/bin/sh", "PS1=ready>")
	cmd.Stdin, cmd.Stdout, cmd.SysProcAttr = tty, tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, cmd.Start())
	tty.Close()
	enter("", "ready>")
	enter("stty size\r", "31 200")
	resize(47)
	enter("until stty size | grep ^47; do :; done\r", "47 200")
	enter("sh -c 'echo $((6*7)) asleep; exec sleep 600'\r", "42 asleep")
	enter("\x03", "ready>")
	enter("echo limit $(ulimit -l)\r", "limit 64")
	enter("ibv_rc_pingpong -g 1 -s 1000000\r", "Couldn't register MR")
	enter("cat /etc/resolv.conf\r", "nameserver 10.0.2.3")
	enter(fmt.Sprintf(`bash -c 'exec <>/dev/tcp/gateway/%d; printf "GET / HTTP/1.0\n\n" >&0; cat'`+"\r",
		server.Listener.Addr().(*net.TCPAddr).Port), "from the host")
	enter("exit 9\r", "")
	require.Error(t, cmd.Wait())
	assert.Equal(t, 9, cmd.ProcessState.ExitCode())
	assert.Equal(t, before, settings())
}

func TestQEMUDoesNotOutliveSIGKILL(t *testing.T) {
	cmd := inVM(t, "run", "sleep", "600")
	require.NoError(t, cmd.Start())
	// state reads a process's name, state letter and parent, or nothing once it is gone.
	state := func(stat string) (name []byte, letter, parent string) {
		text, _ := os.ReadFile(stat)
		end := bytes.LastIndexByte(text, ')') + 1
		_, _ = fmt.Sscan(string(text[end:]), &letter, &parent)
		return text[:end], letter, parent
	}
	var qemu string
	require.Eventually(t, func() bool {
		stats, _ := filepath.Glob("/proc/[0-9]*/stat")
		for _, stat := range stats {
			if name, _, parent := state(stat); parent == strconv.Itoa(cmd.Process.Pid) && bytes.Contains(name, []byte("qemu")) {
				qemu = stat
			}
		}
		return qemu != ""
	}, time.Minute, 50*time.Millisecond)

	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())
	assert.Eventually(t, func() bool {
		_, letter, _ := state(qemu)
		return letter == "" || letter == "Z"
	}, time.Minute, 10*time.Millisecond)
}

// The command is the manual's, in a module whose test passes only with a device.
func TestGoTestWritesACoverageProfile(t *testing.T) {
	vmtest.Require(t)
	t.Parallel()
	module := t.TempDir()
	require.NoError(t, os.CopyFS(module, os.DirFS("testdata/covered")))
	require.NoError(t, os.WriteFile(filepath.Join(module, "go.mod"), []byte("module covered\n"), 0o644))
	cmd := exec.CommandContext(t.Context(), "go", "test", "-exec", "softroce run --", "-coverprofile", "cover.out", "./...")
	cmd.Dir = module
	cmd.Env = append(cmd.Environ(), "PATH="+filepath.Dir(commandPath(t))+":"+os.Getenv("PATH"))
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	text, err := os.ReadFile(filepath.Join(module, "cover.out"))
	require.NoError(t, err)
	assert.Regexp(t, `(?m)^covered/driver\.go:\S+ \d+ 1$`, string(text))
}

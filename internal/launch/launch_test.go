package launch

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/mesh"
)

const roleVariable = "IBEX_TEST_ROLE"

// The test binary also plays a rank of a real job, and a launcher to be signalled.
func TestMain(m *testing.M) {
	var err error
	switch ctx := context.Background(); os.Getenv(roleVariable) {
	case "":
		m.Run()
		return
	case "launcher":
		err = Run(ctx, Spec{Ranks: 2, Command: os.Args[1:], Stdin: os.Stdin, ForwardSignals: true})
	case "rank":
		var j *mesh.Job
		if j, err = mesh.Join(config.Options{}); err == nil {
			if err = j.Formed(ctx); err == nil {
				fmt.Println(j.Rank(), j.Size(), j.Hosts())
			}
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(ExitCode(err))
}

func shell(script string) []string { return []string{"sh", "-c", script} }

func run(t *testing.T, s Spec) (lines []string, err error) {
	var out bytes.Buffer
	s.Stdout, s.Stderr = &out, &out
	err = Run(t.Context(), s)
	return strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n"), err
}

func requireGone(t *testing.T, pids ...string) {
	for _, pid := range pids {
		require.Regexp(t, `^\d+$`, pid)
		require.Eventually(t, func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || bytes.Contains(stat, []byte(") Z "))
		}, time.Minute, time.Millisecond, "process %s is still running", pid)
	}
}

func TestRanksFormAJob(t *testing.T) {
	t.Setenv(config.EnvRank, "9") // as when the launcher is itself a rank
	lines, err := run(t, Spec{Ranks: 3, Command: os.Args[:1], Env: []string{roleVariable + "=rank"}})
	require.NoError(t, err, lines)
	assert.ElementsMatch(t, []string{"0 3 [0 0 0]", "1 3 [0 0 0]", "2 3 [0 0 0]"}, lines)
}

func TestStdinGoesToRankZeroAndArgumentsStayText(t *testing.T) {
	command := append(shell(`echo "$IBEX_RANK:$(cat):$0"`), "$HOME; *")
	lines, err := run(t, Spec{Ranks: 2, Command: command, Stdin: strings.NewReader("input")})
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"0:input:$HOME; *", "1::$HOME; *"}, lines)
}

func TestRanksShareOurSessionAndRankZeroReadsItsTerminal(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0], shell(`read line; echo "$IBEX_RANK:$line:$(cut -d' ' -f6 /proc/$$/stat)"`)...)
	var out bytes.Buffer
	cmd.Env, cmd.Stdout = append(os.Environ(), roleVariable+"=launcher"), &out
	terminal, err := pty.Start(cmd) // as the leader of a new session
	require.NoError(t, err)
	defer terminal.Close()
	_, err = terminal.WriteString("typed\n")
	require.NoError(t, err)
	require.NoError(t, cmd.Wait())
	assert.ElementsMatch(t, []string{fmt.Sprint("0:typed:", cmd.Process.Pid), fmt.Sprint("1::", cmd.Process.Pid)}, strings.Fields(out.String()))
}

func TestLinesAreNotMixed(t *testing.T) {
	const script = `i=0; while [ $((i+=1)) -le 300 ]; do printf "a$IBEX_RANK"; echo "b$IBEX_RANK"; done; printf "end$IBEX_RANK"`
	lines, err := run(t, Spec{Ranks: 2, Command: shell(script)})
	require.NoError(t, err)
	count := map[string]int{}
	for _, line := range lines {
		count[line]++
	}
	assert.Equal(t, map[string]int{"a0b0": 300, "a1b1": 300, "end0": 1, "end1": 1}, count)
}

type slowWriter struct{ bytes int }

func (w *slowWriter) Write(p []byte) (int, error) {
	time.Sleep(5 * time.Millisecond)
	w.bytes += len(p)
	return len(p), nil
}

func TestSlowReaderLosesNothing(t *testing.T) {
	var w slowWriter
	require.NoError(t, Run(t.Context(), Spec{Ranks: 1, Command: shell("yes | head -c 300000; head -c 1200000 /dev/zero"), Stdout: &w}))
	assert.Equal(t, 1_500_000, w.bytes)
}

// A trap would have to run within the grace time. So SIGTERM is seen by a process
// in rank 1's group that dies of it, which the kernel settles as it is sent.
func TestFirstFailureEndsTheRest(t *testing.T) {
	const script = `[ $IBEX_RANK = 0 ] && { read line; exit 3; }; trap '' TERM; echo $$; sleep 3600`
	stdin, failRankZero := io.Pipe()
	defer failRankZero.Close()
	pids, stdout := io.Pipe()
	result := make(chan error, 1)
	go func() {
		defer stdout.Close()
		result <- Run(t.Context(), Spec{Ranks: 2, Command: shell(script), Stdin: stdin, Stdout: stdout, Grace: time.Second / 2})
	}()
	witness := exec.CommandContext(t.Context(), "sleep", "3600")
	witness.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := fmt.Fscanln(pids, &witness.SysProcAttr.Pgid)
	require.NoError(t, err)
	require.NoError(t, witness.Start())
	require.NoError(t, failRankZero.Close())

	err = <-result
	assert.EqualError(t, err, "rank 0 exited with status 3")
	assert.Equal(t, 3, ExitCode(err))
	assert.EqualError(t, witness.Wait(), "signal: terminated")
}

func TestOthersMayEndByThemselves(t *testing.T) {
	lines, err := run(t, Spec{Ranks: 2, Command: shell(`[ $IBEX_RANK = 0 ] && kill -KILL $$; sleep 0.1; echo done`), Grace: time.Hour})
	require.EqualError(t, err, "rank 0 was ended by SIGKILL")
	assert.Equal(t, 137, ExitCode(err))
	assert.Equal(t, []string{"done"}, lines)
}

func TestANamelessSignalIsNumbered(t *testing.T) {
	assert.EqualError(t, &RankError{Rank: 1, Status: 40}, "rank 1 was ended by signal 40")
}

func TestWhatARankLeavesRunningIsKilled(t *testing.T) {
	pids, err := run(t, Spec{Ranks: 2, Command: shell(`sleep 600 & echo $!`)})
	require.NoError(t, err)
	requireGone(t, pids...)
}

func TestCancelEndsTheJob(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, Run(ctx, Spec{Ranks: 2, Command: []string{"sleep", "600"}}), context.DeadlineExceeded)
}

func TestBadSpecs(t *testing.T) {
	assert.ErrorContains(t, Run(t.Context(), Spec{Command: []string{"true"}}), "from 1 to")
	assert.ErrorContains(t, Run(t.Context(), Spec{Ranks: 1}), "no command")
	assert.Equal(t, 127, ExitCode(Run(t.Context(), Spec{Ranks: 2, Command: []string{"no-such-program"}})))
	assert.Equal(t, 126, ExitCode(Run(t.Context(), Spec{Ranks: 2, Command: []string{"/dev/null"}})))
}

// startLauncher returns a launcher of two ranks, and the first line of each.
func startLauncher(t *testing.T, script string) (cmd *exec.Cmd, first []string, rest io.Reader) {
	cmd = exec.CommandContext(t.Context(), os.Args[0], shell(script)...)
	cmd.Env = append(os.Environ(), roleVariable+"=launcher")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewReader(stdout)
	for range 2 {
		line, err := lines.ReadString('\n')
		require.NoError(t, err)
		first = append(first, strings.TrimSpace(line))
	}
	return cmd, first, lines
}

func TestSignalsArePassedOn(t *testing.T) {
	cmd, _, rest := startLauncher(t, `trap 'echo heard; exit 0' TERM; echo ready; while :; do sleep 0.05; done`)
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	out, err := io.ReadAll(rest)
	require.NoError(t, err)
	assert.Equal(t, "heard\nheard\n", string(out))
	assert.NoError(t, cmd.Wait())
}

func TestNothingOutlivesAKilledLauncher(t *testing.T) {
	cmd, first, _ := startLauncher(t, `sleep 600 & echo $$ $!; wait`)
	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())
	requireGone(t, strings.Fields(strings.Join(first, " "))...)
}

func TestPin(t *testing.T) {
	cores, err := allowedCores()
	require.NoError(t, err)
	cores = cores[:min(len(cores), 2)]
	var want []string
	for _, cpu := range cores {
		want = append(want, fmt.Sprintf("Cpus_allowed_list:\t%d", cpu))
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, onCores(divide(cores, 1)[0], func() error {
		lines, err := run(t, Spec{Ranks: len(cores), Command: []string{"grep", "Cpus_allowed_list", "/proc/self/status"}, Pin: true})
		assert.ElementsMatch(t, want, lines)
		return err
	}))
}

func TestDivide(t *testing.T) {
	set := func(cpus ...int) *unix.CPUSet {
		s := new(unix.CPUSet)
		for _, cpu := range cpus {
			s.Set(cpu)
		}
		return s
	}
	assert.Equal(t, []*unix.CPUSet{set(0, 4), set(1, 5)}, divide([]int{0, 4, 1, 5, 2}, 2))
	assert.Equal(t, []*unix.CPUSet{set(0), set(1), set(0)}, divide([]int{0, 1}, 3))
}

package faults

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/test/internal/payload"
)

const (
	small = 200
	large = 300_000 // past every link's eager limit

	roleVariable = "IBEX_TEST_ROLE"
)

func TestMain(m *testing.M) {
	if name := os.Getenv(roleVariable); name != "" {
		if err := roles[name](context.Background()); err != nil {
			fmt.Fprintf(os.Stderr, "child %q: %v\n", name, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// links are those that this run covers: rc under softroce, and the others on the host.
func links() []string {
	if rxetest.InVM() {
		return []string{"rc"}
	}
	return []string{"shm", "tcp", "rc"}
}

func eachLink(t *testing.T, test func(t *testing.T, link string)) {
	if rxetest.InVM() && raceDetector {
		t.Skip("starting processes is too slow with both emulation and -race; each is covered alone")
	}
	t.Parallel()
	for _, link := range links() {
		t.Run(link, func(t *testing.T) {
			t.Parallel()
			test(t, link)
		})
	}
}

// slowed stretches a time for an emulated processor or the race detector.
func slowed(d time.Duration) time.Duration {
	switch {
	case rxetest.InVM():
		return 15 * d
	case raceDetector:
		return 5 * d
	}
	return d
}

// patient turns a hang into a failure.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// must unwraps a call that has to succeed: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func errorOf[T any](_ T, err error) error { return err }

// background starts f, and returns the wait for its result.
func background(f func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return func() error { return <-result }
}

func requireBlames(t testing.TB, err error, rank int) {
	t.Helper()
	var lost *session.PeerError
	require.ErrorAs(t, err, &lost)
	require.Equal(t, rank, lost.Rank, "%v", err)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
}

// job has its last rank in a child process, and the others in this one.
type job struct{ session.Options }

func newJob(t testing.TB, link string, size int) job {
	if link == "rc" {
		rxetest.Device(t)
	}
	return job{session.Options{Link: link, Size: size, Root: freeAddress(t), JobKey: rand.Text()}}
}

func freeAddress(t testing.TB) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer l.Close()
	return l.Addr().String()
}

type rank struct {
	*session.Comm
	session *session.Session
}

// open starts the next session on each rank in this process.
func (j job) open(t testing.TB) []rank {
	ranks := make([]rank, max(1, j.Size-1))
	for i := range ranks {
		j.Rank = i
		ranks[i].session = must(session.Init(patient(t), j.Options))(t)
		t.Cleanup(ranks[i].session.Free)
	}
	for i, r := range ranks {
		ranks[i].Comm = must(r.session.World(patient(t)))(t)
	}
	return ranks
}

type child struct {
	*exec.Cmd
	said *bufio.Scanner
}

func (j job) spawn(t testing.TB, role string, settings ...string) child {
	cmd := exec.CommandContext(patient(t), must(os.Executable())(t))
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0", "IBEX_LINK="+j.Link,
		fmt.Sprint("IBEX_RANK=", j.Size-1), fmt.Sprint("IBEX_SIZE=", j.Size), "IBEX_ROOT="+j.Root, "IBEX_JOB_KEY="+j.JobKey)
	cmd.Env = append(cmd.Env, settings...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	c := child{cmd, bufio.NewScanner(must(cmd.StdoutPipe())(t))}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have gone already
		_ = cmd.Wait()
	})
	return c
}

// line returns the next thing that the child prints.
func (c child) line(t testing.TB) string {
	t.Helper()
	require.True(t, c.said.Scan(), "the child has ended")
	return c.said.Text()
}

func (c child) signal(t testing.TB, s syscall.Signal) { require.NoError(t, c.Process.Signal(s)) }

// stop returns once the child is no longer running.
func (c child) stop(t testing.TB) {
	c.signal(t, syscall.SIGSTOP)
	must(syscall.Wait4(c.Process.Pid, nil, syscall.WUNTRACED, nil))(t)
}

// sendAll sends numbered messages until that fails.
func sendAll(ctx context.Context, c *session.Comm, size, dest int) (err error) {
	buf := make([]byte, size)
	for n := uint64(0); err == nil; n++ {
		err = c.Send(ctx, payload.Fill(buf, n), dest, 0)
	}
	return err
}

// receiveAll checks what sendAll sends until that fails, and calls each after every message.
func receiveAll(ctx context.Context, c *session.Comm, size, source int, each func()) error {
	buf := make([]byte, size)
	for n := uint64(0); ; n++ {
		status, err := c.Recv(ctx, buf, source, 0)
		if err == nil {
			err = payload.Check(buf[:status.Bytes], size, n)
		}
		if err != nil {
			return err
		}
		each()
	}
}

// swap passes a message each way between two ranks that both call it.
func swap(ctx context.Context, c *session.Comm, peer, size int, seed uint64) error {
	in := make([]byte, size)
	status, err := c.SendRecv(ctx, payload.New(size, seed), peer, 0, in, peer, 0)
	if err != nil {
		return err
	}
	return payload.Check(in[:status.Bytes], size, seed)
}

// sum adds up a number from every rank, and checks the result.
func sum(ctx context.Context, c *session.Comm) error {
	total := []int{0}
	if err := c.Allreduce(ctx, []int{1 << c.Rank()}, total, session.Sum); err != nil {
		return err
	}
	if total[0] != 1<<c.Size()-1 {
		return fmt.Errorf("%d ranks added up to %#b", c.Size(), total[0])
	}
	return nil
}

// Package launch starts the ranks of a job on this host and sees them to their end.
package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/config"
)

// Spec describes a job.
type Spec struct {
	// Ranks is the number of processes.
	Ranks int
	// Command is the program and its arguments. No shell reads it.
	Command []string
	// Env holds NAME=value entries to add to this process's environment.
	Env []string
	// Dir is the ranks' working folder; empty means this process's.
	Dir string
	// Stdin goes to rank 0; nil is empty. Unless it is a file, its Read must not
	// block for ever.
	Stdin io.Reader
	// Stdout and Stderr get the ranks' output in whole lines; nil means this
	// process's own. They may be the same writer.
	Stdout, Stderr io.Writer
	// Pin gives each rank an equal share of the allowed cores, or one core each in turn.
	Pin bool
	// ForwardSignals passes this process's signals on to the ranks while Run runs.
	ForwardSignals bool
	// Grace is how long the ranks get to end by themselves after one has failed,
	// and again between SIGTERM and SIGKILL. Zero means 2 seconds.
	Grace time.Duration
}

// RankError reports a rank that did not exit with status 0.
type RankError struct {
	Rank   int
	Status syscall.WaitStatus
}

func (e *RankError) Error() string {
	if e.Status.Signaled() {
		sig := e.Status.Signal() // a real-time signal has no name
		return fmt.Sprintf("rank %d was ended by %s", e.Rank, cmp.Or(unix.SignalName(sig), sig.String()))
	}
	return fmt.Sprintf("rank %d exited with status %d", e.Rank, e.Status.ExitStatus())
}

// ExitCode is the status that a shell would report for the rank.
func (e *RankError) ExitCode() int {
	if e.Status.Signaled() {
		return 128 + int(e.Status.Signal())
	}
	return e.Status.ExitStatus()
}

// Run runs the job and returns its first failure: a *RankError, the reason that a
// rank could not start, or ctx's cause. No rank outlives Run, nor this process.
func Run(ctx context.Context, s Spec) error {
	switch {
	case s.Ranks < 1 || s.Ranks > config.MaxRanks:
		return fmt.Errorf("a job has from 1 to %d ranks, not %d", config.MaxRanks, s.Ranks)
	case len(s.Command) == 0:
		return errors.New("no command to run")
	}
	root, release, err := reservePort()
	if err != nil {
		return fmt.Errorf("cannot reserve a port on loopback: %w", err)
	}
	defer release()

	j := &job{spec: s, exits: make(chan error, s.Ranks), signals: make(chan os.Signal, 8)}
	if s.ForwardSignals {
		signal.Notify(j.signals, forwarded()...)
		defer signal.Stop(j.signals)
	}
	err = j.supervise(ctx, j.start(ctx, root))
	for _, r := range j.ranks {
		err = cmp.Or(err, r.finish())
	}
	return err
}

// reservePort binds a port without listening. That keeps it from everyone who
// asks for a free one, while rank 0, which names it, can still listen there.
func reservePort() (address string, release func(), err error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", nil, err
	}
	bindErr := unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	reuseErr := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	bound, nameErr := unix.Getsockname(fd)
	if err := errors.Join(bindErr, reuseErr, nameErr); err != nil {
		return "", nil, errors.Join(err, unix.Close(fd))
	}
	return "127.0.0.1:" + strconv.Itoa(bound.(*unix.SockaddrInet4).Port), func() { unix.Close(fd) }, nil
}

// forwarded leaves out the signals that we were told to ignore, as under nohup.
func forwarded() []os.Signal {
	return slices.DeleteFunc([]os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT,
	}, signal.Ignored)
}

type job struct {
	spec    Spec
	ranks   []*rank    // those that started
	exits   chan error // one from each of them
	signals chan os.Signal
}

func (j *job) start(ctx context.Context, root string) error {
	shares := make([]*unix.CPUSet, j.spec.Ranks)
	if j.spec.Pin {
		cores, err := allowedCores()
		if err != nil {
			return err
		}
		shares = divide(cores, j.spec.Ranks)
	}
	env := slices.Concat(os.Environ(), j.spec.Env, []string{
		config.EnvSize + "=" + strconv.Itoa(j.spec.Ranks),
		config.EnvRoot + "=" + root,
		config.EnvJobKey + "=" + rand.Text(),
	})
	out := newOutput(j.spec.Stdout, j.spec.Stderr)
	for n, cores := range shares {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		r, err := newRank(n, j.spec, env, out)
		if err == nil {
			err = r.start(cores, j.exits)
		}
		if err != nil {
			return fmt.Errorf("cannot start rank %d: %w", n, err)
		}
		j.ranks = append(j.ranks, r)
	}
	return nil
}

// supervise waits for every rank, ending them all once there is a failure.
func (j *job) supervise(ctx context.Context, failure error) error {
	grace := cmp.Or(j.spec.Grace, 2*time.Second)
	var escalation <-chan time.Time
	next := unix.SIGTERM
	escalate := func() {
		j.signal(next)
		next, escalation = unix.SIGKILL, time.After(grace)
	}
	if failure != nil {
		escalate()
	}
	canceled, interrupted := ctx.Done(), false
	for running := len(j.ranks); running > 0; {
		select {
		case err := <-j.exits:
			running--
			if err != nil && failure == nil {
				failure, escalation = err, time.After(grace)
			}
		case <-escalation:
			escalate()
		case <-canceled:
			canceled, failure = nil, cmp.Or(failure, context.Cause(ctx))
			escalate()
		case sig := <-j.signals:
			if sig == unix.SIGINT && interrupted {
				sig = unix.SIGKILL // the ranks are out of the terminal's reach, so this is the way out
			}
			interrupted = interrupted || sig == unix.SIGINT
			j.forward(sig.(syscall.Signal))
		}
	}
	return failure
}

func (j *job) forward(sig syscall.Signal) {
	if sig != unix.SIGTSTP {
		j.signal(sig)
		return
	}
	// SIGTSTP could be caught, and leave some ranks running while the rest are stopped.
	j.signal(unix.SIGSTOP)
	_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
}

func (j *job) signal(sig syscall.Signal) {
	for _, r := range j.ranks {
		r.signal(sig)
	}
}

package launch

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/config"
)

// A rank is a process and whatever it starts. It leads a process group, so that it
// can be signalled as a whole and gets a terminal's Ctrl-C only through us. It
// stays in our session: Linux schedules each session as a unit, and a waiting
// rank could not then yield a crowded core to its peers.
type rank struct {
	number   int
	cmd      *exec.Cmd
	relays   []*relay
	lifeline lifeline
	exited   atomic.Bool
}

func newRank(number int, s Spec, env []string, out *output) (*rank, error) {
	r := &rank{number: number, cmd: exec.Command(s.Command[0], s.Command[1:]...)}
	r.cmd.Env = append(slices.Clip(env), config.EnvRank+"="+strconv.Itoa(number))
	r.cmd.Dir = s.Dir
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	if number == 0 {
		// A background group is stopped if it reads the terminal that controls it.
		r.cmd.Stdin, r.cmd.SysProcAttr.Noctty = s.Stdin, controlsUs(s.Stdin)
	}
	var err error
	if r.lifeline.theirs, r.lifeline.ours, err = os.Pipe(); err != nil {
		return nil, err
	}
	for _, to := range out.streams {
		relay, err := newRelay(to)
		if err != nil {
			return nil, errors.Join(err, r.finish())
		}
		r.relays = append(r.relays, relay)
	}
	r.cmd.Stdout, r.cmd.Stderr = r.relays[0].inlet, r.relays[1].inlet
	r.cmd.ExtraFiles = []*os.File{r.lifeline.theirs}
	return r, nil
}

// controlsUs reports whether in is this process's controlling terminal.
func controlsUs(in io.Reader) bool {
	file, ok := in.(*os.File)
	if !ok {
		return false
	}
	owner, err := unix.IoctlGetUint32(int(file.Fd()), unix.TIOCGSID)
	ours, _ := unix.Getsid(0) // fails only for another process
	return err == nil && int(owner) == ours
}

// start starts the process, whose end is later sent to exits.
func (r *rank) start(cores *unix.CPUSet, exits chan<- error) error {
	started := make(chan error)
	go func() {
		// The child inherits this thread's cores, and dies if this thread does.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := onCores(cores, r.cmd.Start)
		if r.cmd.Process == nil {
			started <- err
			return
		}
		if err = errors.Join(err, r.lifeline.tie(r.cmd.Process.Pid)); err != nil {
			r.signal(unix.SIGKILL)
			_ = r.wait()
			started <- err
			return
		}
		started <- nil
		exits <- r.wait()
	}()
	if err := <-started; err != nil {
		return errors.Join(err, r.finish())
	}
	for _, relay := range r.relays {
		relay.start()
	}
	return nil
}

func (r *rank) wait() error {
	err := r.cmd.Wait()
	r.exited.Store(true)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &RankError{Rank: r.number, Status: exit.Sys().(syscall.WaitStatus)}
	}
	return err
}

func (r *rank) signal(sig syscall.Signal) {
	if !r.exited.Load() {
		_ = unix.Kill(-r.cmd.Process.Pid, sig)
	}
}

// finish kills what the rank left running, and passes on the last of its output.
func (r *rank) finish() error {
	r.lifeline.ours.Close()
	r.lifeline.theirs.Close()
	var errs []error
	for _, relay := range r.relays {
		errs = append(errs, relay.finish())
	}
	return errors.Join(errs...)
}

// A lifeline is a pipe that makes the kernel kill a process group when our end
// closes, however we die. Pdeathsig alone would spare the program behind a
// wrapper such as sh or go run.
type lifeline struct{ ours, theirs *os.File }

func (l lifeline) tie(group int) error {
	set := func(cmd, arg int) error {
		_, err := unix.FcntlInt(l.theirs.Fd(), cmd, arg)
		return os.NewSyscallError("fcntl", err)
	}
	return errors.Join(set(unix.F_SETOWN, -group), set(unix.F_SETSIG, int(unix.SIGKILL)), set(unix.F_SETFL, unix.O_ASYNC))
}

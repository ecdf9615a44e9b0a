package softroce

import (
	"context"
	"errors"
	"io/fs"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ibex-rdma/ibex/soft-roce/internal/tool"
)

// A hostProcess is the command running directly on the host.
type hostProcess struct {
	cmd   *exec.Cmd
	done  <-chan error
	ended atomic.Bool // its process group's number may belong to another from then on
	// onTerminal keeps the command in this process's group, the only one that
	// may read the terminal. Keys such as Ctrl-C then reach it directly.
	onTerminal bool
}

func (j *Job) startOnHost(ctx context.Context, p *plan, device string) error {
	h := &hostProcess{cmd: exec.CommandContext(ctx, p.path), onTerminal: asTerminal(p.Stdin) != nil}
	h.cmd.Args, h.cmd.Dir, h.cmd.Env = p.args, p.Dir, p.environ(device)
	h.cmd.Stdin, h.cmd.Stdout, h.cmd.Stderr = p.Stdin, p.Stdout, p.Stderr
	h.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: !h.onTerminal}
	h.cmd.Cancel = func() error { h.signal(syscall.SIGKILL); return nil }
	h.cmd.WaitDelay = time.Minute // for pipes that something it left running holds open
	var err error
	if h.done, err = tool.StartBound(h.cmd); err != nil {
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			return &exec.Error{Name: p.args[0], Err: failed.Err}
		}
		return err
	}
	j.processes = append(j.processes, h)
	return nil
}

// signal drops errors, which mean that the command has just ended.
func (h *hostProcess) signal(sig syscall.Signal) {
	switch {
	case h.ended.Load():
	case !h.onTerminal:
		_ = syscall.Kill(-h.cmd.Process.Pid, sig)
	case sig != syscall.SIGINT && sig != syscall.SIGQUIT:
		_ = h.cmd.Process.Signal(sig)
	}
}

func (h *hostProcess) wait() error {
	err := <-h.done
	h.ended.Store(true)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &ExitError{Status: exit.Sys().(syscall.WaitStatus)}
	}
	return err
}

// Package softroce runs a command with a real soft-RoCE (rxe) device: the
// host's own if it has one that works, or else one in a throwaway QEMU VM that
// sees the host's files. It can also run the command on several VMs joined by
// a private wire, with loss, delay and links that can be cut.
//
// A guest's init is the calling program itself, which this package takes over
// while it is being initialised. Packages initialised before it must therefore
// cope with an empty file system.
//
// Tests get a device from package rxetest, and several hosts from package vmtest.
package softroce

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/ibex-rdma/ibex/soft-roce/internal/ether"
	"github.com/ibex-rdma/ibex/soft-roce/internal/guest"
)

func init() { guest.Main() }

// failureGrace is how long hosts may run on after the command failed on another.
const failureGrace = 10 * time.Second

// An ExitError reports that the command ran and did not succeed.
type ExitError struct {
	Host   int
	Status syscall.WaitStatus
	// OutOfMemory is set if the guest's kernel killed a process for lack of memory.
	OutOfMemory bool
}

// Code is the exit status as a shell reports it: 128 plus the number of a fatal signal.
func (e *ExitError) Code() int {
	if e.Status.Signaled() {
		return 128 + int(e.Status.Signal())
	}
	return e.Status.ExitStatus()
}

func (e *ExitError) Error() string {
	text := fmt.Sprintf("the command on host %d ended with status %d", e.Host, e.Code())
	if e.OutOfMemory {
		text += " after the guest ran out of memory; give it more with --memory"
	}
	return text
}

// A process is the running command on one host. It is killed when the context
// under which it was started ends.
type process interface {
	signal(sig syscall.Signal)
	// wait is called once, and releases everything that the process holds.
	wait() error
}

// A Job is a command that is running on one host or several. Its methods may be
// called from any goroutine.
type Job struct {
	processes []process
	wire      *ether.Switch // nil for a single host
	done      chan struct{}
	err       error // set before done is closed
}

// Run starts the command and waits for it.
func Run(ctx context.Context, opts Options, command ...string) error {
	job, err := Start(ctx, opts, command...)
	if err != nil {
		return err
	}
	return job.Wait()
}

// Start returns once the command is running on every host. The job is killed
// when ctx ends or this process dies. A command that cannot be found or
// executed gives an *exec.Error. A Start that fails writes no output.
func Start(ctx context.Context, opts Options, command ...string) (*Job, error) {
	p, err := newPlan(opts, command)
	if err != nil {
		return nil, err
	}
	ctx, kill := context.WithCancel(ctx)
	job := &Job{done: make(chan struct{})}
	if err := job.start(ctx, p); err != nil {
		err = cause(ctx, err)
		kill()
		job.closeWire()
		return nil, err
	}
	go func() {
		defer close(job.done)
		defer kill()
		job.supervise(ctx, kill, p.KeepGoing)
	}()
	return job, nil
}

func (j *Job) start(ctx context.Context, p *plan) error {
	if p.Mode != ModeVM {
		device, err := workingDevice(ctx)
		if err == nil {
			p.Log.Debug("running on the host", "device", device)
			return j.startOnHost(ctx, p, device)
		}
		if p.Mode == ModeHost {
			return fmt.Errorf("%w; add one with sudo softroce up, or use mode auto or vm", err)
		}
		p.Log.Debug("running in a VM", "reason", err)
	}
	return j.startGuests(ctx, p)
}

// supervise waits for every host, records the first failure and takes down the wire.
func (j *Job) supervise(ctx context.Context, kill func(), keepGoing bool) {
	var first sync.Once
	var grace *time.Timer
	var waiting sync.WaitGroup
	for _, proc := range j.processes {
		waiting.Go(func() {
			if err := proc.wait(); err != nil {
				first.Do(func() {
					j.err = cause(ctx, err)
					if !keepGoing {
						grace = time.AfterFunc(failureGrace, kill)
					}
				})
			}
		})
	}
	waiting.Wait()
	if grace != nil {
		grace.Stop()
	}
	j.closeWire()
}

func (j *Job) closeWire() {
	if j.wire != nil {
		j.wire.Close()
	}
}

// cause prefers the reason why ctx ended to the failure that followed from it.
func cause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Wait returns when the command has ended on every host, all its output has been
// written and no VM is left. The error is the first failure: an *ExitError, the
// cause of the context's end, or a fault of a guest, with its console.
func (j *Job) Wait() error {
	<-j.done
	return j.err
}

// Signal sends sig to the command's process group on every host where it still runs.
func (j *Job) Signal(sig syscall.Signal) {
	for _, proc := range j.processes {
		proc.signal(sig)
	}
}

// Cut drops every frame to or from a host until Mend. Nobody is told: the
// host's port stays active, as it does when a distant switch fails.
func (j *Job) Cut(host int) error { return j.setCut(host, true) }

// Mend undoes Cut.
func (j *Job) Mend(host int) error { return j.setCut(host, false) }

func (j *Job) setCut(host int, cut bool) error {
	if j.wire == nil {
		return errors.New("a single host has no wire to cut: ask for two hosts or more")
	}
	if host < 0 || host >= len(j.processes) {
		return fmt.Errorf("no host %d: the hosts are 0 to %d", host, len(j.processes)-1)
	}
	j.wire.SetCut(host, cut)
	return nil
}

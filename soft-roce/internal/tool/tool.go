// Package tool runs the external programs that softroce depends on.
package tool

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
)

// A Tool is a program and the Debian package that provides it.
type Tool struct{ Name, Package string }

// A MissingError says that a program is not installed, and how to install it.
type MissingError struct{ Tool }

func (e *MissingError) Error() string {
	return fmt.Sprintf("%s is not installed; on Debian or Ubuntu: sudo apt-get install %s", e.Name, e.Package)
}

// Path finds the program, or returns a *MissingError.
func (t Tool) Path() (string, error) {
	path, err := exec.LookPath(t.Name)
	if err != nil {
		return "", &MissingError{t}
	}
	return path, nil
}

// Output runs the program in dir and returns what it printed. The error of a
// failed run includes the program's own complaint.
func (t Tool) Output(ctx context.Context, dir string, stdin []byte, args ...string) ([]byte, error) {
	path, err := t.Path()
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, bytes.NewReader(stdin), &stdout, &stderr
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	done, err := StartBound(cmd)
	if err == nil {
		err = <-done
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", t.Name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.Bytes(), nil
}

// StartBound starts cmd so that the kernel kills it when this process dies,
// even by SIGKILL. The channel delivers the result of cmd.Wait.
func StartBound(cmd *exec.Cmd) (<-chan error, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started, done := make(chan error), make(chan error, 1)
	go func() {
		// The signal fires when the parent thread ends, so hold on to it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			done <- cmd.Wait()
		}
	}()
	return done, <-started
}

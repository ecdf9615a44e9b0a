package guest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// runCommand runs the command to its end. Its streams are served by goroutines
// that drop errors from conn: those mean that the host is gone, and the VM with it.
func runCommand(conn *Conn, spec *Spec) error {
	if err := raiseLimits(); err != nil {
		return err
	}
	stdinR, stdinW, err0 := userPipe(spec.User)
	stdoutR, stdoutW, err1 := userPipe(spec.User)
	stderrR, stderrW, err2 := userPipe(spec.User)
	if err := errors.Join(err0, err1, err2); err != nil {
		return err
	}
	pid, err := syscall.ForkExec(spec.Path, spec.Args, &syscall.ProcAttr{
		Dir:   spec.Dir,
		Env:   spec.Env,
		Files: []uintptr{stdinR.Fd(), stdoutW.Fd(), stderrW.Fd()},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Credential: &spec.User},
	})
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return conn.Send(Message{Kind: Started, Errno: errno})
	}
	err = errors.Join(err, stdinR.Close(), stdoutW.Close(), stderrW.Close(), conn.Send(Message{Kind: Started}))
	if err != nil {
		return err
	}

	go obey(conn, pid, stdinW)
	var output sync.WaitGroup
	output.Go(func() { relay(conn, Stdout, stdoutR) })
	output.Go(func() { relay(conn, Stderr, stderrR) })
	status, err := reapUntil(pid)
	if err != nil {
		return err
	}
	// Whatever the command left running holds the pipes open. There may be nothing.
	_ = syscall.Kill(-1, syscall.SIGKILL)
	output.Wait()
	unix.Sync()
	killedForMemory := !strings.Contains(attribute("/proc/vmstat"), "\noom_kill 0\n")
	return conn.Send(Message{Kind: Exited, Status: status, OutOfMemory: killedForMemory})
}

func raiseLimits() error {
	const files = 1 << 20
	err := errors.Join(
		syscall.Setrlimit(unix.RLIMIT_MEMLOCK, &syscall.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: files / 16, Max: files}),
	)
	if err != nil {
		return fmt.Errorf("raise the resource limits: %w", err)
	}
	return nil
}

// userPipe makes a pipe that its user can open again as /dev/stdout and the like.
func userPipe(user syscall.Credential) (r, w *os.File, err error) {
	if r, w, err = os.Pipe(); err != nil {
		return nil, nil, err
	}
	return r, w, r.Chown(int(user.Uid), int(user.Gid))
}

// obey passes the host's input and signals to the command.
func obey(conn *Conn, pid int, stdin *os.File) {
	chunks := make(chan []byte, 1) // one is asked for at a time, so a send never blocks
	go func() {
		defer stdin.Close()
		for conn.Send(Message{Kind: WantStdin}) == nil {
			chunk := <-chunks
			if _, err := stdin.Write(chunk); err != nil || len(chunk) == 0 {
				return
			}
		}
	}()
	for {
		m, err := conn.Receive()
		switch {
		case err != nil:
			return
		case m.Kind == Stdin:
			chunks <- m.Data
		case m.Kind == Signal:
			_ = syscall.Kill(-pid, m.Signal) // it may have just exited
		}
	}
}

func relay(conn *Conn, kind Kind, stream *os.File) {
	buf := make([]byte, ChunkSize)
	for {
		n, err := stream.Read(buf)
		if err != nil || conn.Send(Message{Kind: kind, Data: buf[:n]}) != nil {
			return
		}
	}
}

// reapUntil collects orphans, as init must, until pid itself ends.
func reapUntil(pid int) (syscall.WaitStatus, error) {
	for {
		var status syscall.WaitStatus
		ended, err := syscall.Wait4(-1, &status, 0, nil)
		if ended == pid {
			return status, nil
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return 0, fmt.Errorf("wait for the command: %w", err)
		}
	}
}

package guest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// runCommand runs the command to its end. Its streams are served by goroutines
// that drop errors from conn: those mean that the host is gone, and the VM with it.
func runCommand(conn *Conn, spec *Spec) error {
	if err := setLimits(spec.Memlock); err != nil {
		return fmt.Errorf("set the resource limits: %w", err)
	}
	s, err := newStreams(spec)
	if err != nil {
		return fmt.Errorf("make the command's streams: %w", err)
	}
	onTerminal := s.terminal != nil
	pid, err := syscall.ForkExec(spec.Path, spec.Args, &syscall.ProcAttr{
		Dir:   spec.Dir,
		Env:   spec.Env,
		Files: []uintptr{s.theirs[0].Fd(), s.theirs[1].Fd(), s.theirs[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: onTerminal, Setctty: onTerminal, Setpgid: !onTerminal, Credential: &spec.User},
	})
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return conn.Send(Message{Kind: Started, Errno: errno})
	}
	s.closeTheirs()
	if err := errors.Join(err, conn.Send(Message{Kind: Started})); err != nil {
		return err
	}

	go obey(conn, pid, s)
	var output sync.WaitGroup
	for kind, stream := range s.outputs {
		output.Go(func() { relay(conn, kind, stream) })
	}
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

// setLimits sets the limits that a command inherits if this goroutine starts it.
func setLimits(memlock int64) error {
	const files = 1 << 20
	locked := uint64(unix.RLIM_INFINITY)
	if memlock != 0 {
		locked = uint64(memlock)
		// With this capability root would ignore the limit. Capabilities belong to a thread.
		runtime.LockOSThread()
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_IPC_LOCK, 0, 0, 0); err != nil {
			return err
		}
	}
	return errors.Join(
		syscall.Setrlimit(unix.RLIMIT_MEMLOCK, &syscall.Rlimit{Cur: locked, Max: locked}),
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: files / 16, Max: files}),
	)
}

// obey passes the host's input, signals and window size to the command.
func obey(conn *Conn, pid int, s *streams) {
	chunks := make(chan []byte, 1) // one is asked for at a time, so a send never blocks
	go func() {
		defer s.endInput()
		for conn.Send(Message{Kind: WantStdin}) == nil {
			chunk := <-chunks
			if _, err := s.input.Write(chunk); err != nil || len(chunk) == 0 {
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
		case m.Kind == Resize:
			_ = s.resize(&m.Window) // the old size will do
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

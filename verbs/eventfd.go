package verbs

import (
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// turn is a lock that a goroutine can give up waiting for.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ended(ctx)
	}
}

func (t turn) release() { <-t }

// ended says why a context is done, in a way that errors.Is matches with its Err.
func ended(ctx context.Context) error {
	if errors.Is(context.Cause(ctx), ErrClosed) {
		return ErrClosed
	}
	return ctx.Err()
}

// eventFD waits on the descriptor of an event queue that libibverbs owns.
type eventFD struct {
	sleeper turn // a file has one read deadline, so one goroutine sleeps at a time

	mu   sync.Mutex
	open bool
	fd   int
	// file is a duplicate of fd in Go's netpoller. It is made by the first
	// sleep, so that events do not wake the runtime for a caller with its own epoll.
	file *os.File
}

func (e *eventFD) init(fd int) error {
	e.sleeper, e.open, e.fd = newTurn(), true, fd
	return failed("fcntl", "O_NONBLOCK", unix.SetNonblock(fd, true), nil)
}

func (e *eventFD) descriptor() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.open {
		return -1
	}
	return e.fd
}

// close wakes the sleepers. It must precede the closing of the descriptor.
func (e *eventFD) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.open = false
	if e.file != nil {
		_ = e.file.Close() // nothing was written, so nothing can be lost
		e.file = nil
	}
}

func (e *eventFD) pollable() (*os.File, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.open {
		return nil, ErrClosed
	}
	if e.file == nil {
		fd, err := unix.FcntlInt(uintptr(e.fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		e.file = os.NewFile(uintptr(fd), "verbs events")
	}
	return e.file, nil
}

// sleep returns nil when the descriptor is readable.
func (e *eventFD) sleep(ctx context.Context) error {
	if err := e.sleeper.take(ctx); err != nil {
		return err
	}
	defer e.sleeper.release()
	file, err := e.pollable()
	if err != nil {
		return err
	}

	// Setting a deadline fails only on a closed file, whose sleeper is awake.
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = file.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	readable := awaitReadable(file)
	if !stop() {
		<-interrupted
		_ = file.SetReadDeadline(time.Time{})
		return ended(ctx)
	}
	switch {
	case e.descriptor() < 0:
		return ErrClosed
	case !readable:
		return syscall.ENODEV
	}
	return nil
}

// awaitReadable reports false if the file was closed, passed its deadline, or
// shows an error, which is how the removal of a device looks.
func awaitReadable(file *os.File) bool {
	conn, err := file.SyscallConn()
	if err != nil {
		return false
	}
	var events int16
	// The netpoller reports edges only, so look at the level before each sleep.
	err = conn.Read(func(fd uintptr) bool {
		level := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		if _, err := unix.Poll(level, 0); err != nil {
			events = unix.POLLIN // interrupted: let the caller try for an event
			return true
		}
		events = level[0].Revents
		return events != 0
	})
	return err == nil && events&unix.POLLIN != 0
}

// awaitEvent calls try until it gives an event, and sleeps in between.
func awaitEvent[E any](ctx context.Context, call string, queue *eventFD, try func() (E, bool, error)) (E, error) {
	for {
		event, ok, err := try()
		if ok || err != nil {
			return event, err
		}
		if err := queue.sleep(ctx); err != nil {
			return event, failed(call, "", err, nil)
		}
	}
}

// unlessEmpty wraps the error of a call that takes an event, unless it only
// says that there was none.
func unlessEmpty(call string, err error) error {
	if errors.Is(err, syscall.EAGAIN) {
		return nil
	}
	return failed(call, "", err, nil)
}

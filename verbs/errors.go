package verbs

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// Causes that errors.Is finds in an [Error], beside a [syscall.Errno].
// Arguments that this package refuses by itself give EINVAL.
var (
	// ErrUnavailable means that libibverbs could not be loaded.
	ErrUnavailable = errors.New("libibverbs is unavailable")
	// ErrNoDevice means that there is no RDMA device, or none of that name.
	ErrNoDevice = errors.New("no RDMA device")
	// ErrClosed means that the object, or one that it needs, has been closed.
	ErrClosed = errors.New("object is closed")
	// ErrQueueFull means that a work queue had no slot for a request.
	ErrQueueFull = fmt.Errorf("work queue is full (%w)", syscall.ENOMEM)
)

// Error is the type of the errors that this package returns.
type Error struct {
	Call    string // the verb, such as "ibv_reg_mr"
	Subject string // what it was asked to do; may be empty
	Err     error  // the cause
	Cure    string // what to do about it; may be empty
}

func (e *Error) Error() string {
	text := "verbs: " + e.Call
	if e.Subject != "" {
		text += ": " + e.Subject
	}
	text += fmt.Sprintf(": %v", e.Err)
	if e.Cure != "" {
		text += "; " + e.Cure
	}
	return text
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// cures holds advice for the causes that mean something special to one call.
type cures map[syscall.Errno]string

// failed wraps what a verb returned, and passes nil through.
func failed(call, subject string, err error, special cures) error {
	if err == nil {
		return nil
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	cure, ok := special[errno]
	if !ok {
		cure = commonCure(errno)
	}
	return &Error{Call: call, Subject: subject, Err: err, Cure: cure}
}

func commonCure(errno syscall.Errno) string {
	switch errno {
	case syscall.ENOMEM, syscall.EPERM:
		return memlockCure()
	case syscall.EMFILE:
		return "raise the limit on open files (ulimit -n)"
	case syscall.EIO, syscall.ENODEV:
		return "the device has failed or been removed: close it, and see dmesg"
	case syscall.EOPNOTSUPP:
		return "this device lacks the feature: see Device.Attr"
	default:
		return ""
	}
}

// invalid refuses an argument before it reaches the device.
func invalid(call, subject, cure string) error {
	return &Error{Call: call, Subject: subject, Err: syscall.EINVAL, Cure: cure}
}

func closed(call string) error {
	return &Error{Call: call, Err: ErrClosed, Cure: "closing an object also closes those that depend on it"}
}

// NoMemlockLimit is the [MemlockLimit] of a process that has none.
const NoMemlockLimit uint64 = unix.RLIM_INFINITY

// MemlockLimit returns how many bytes this process may pin. Queues count
// towards it, and so does every registration in whole pages, even where two
// overlap. It does not bind a process that has CAP_IPC_LOCK.
func MemlockLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only for bad arguments
	return limit.Cur
}

func memlockCure() string {
	limit := MemlockLimit()
	if limit == NoMemlockLimit {
		return "the memlock limit is unlimited, so the host or the device has run out: close what is not in use"
	}
	return fmt.Sprintf("the memlock limit is %d bytes: raise it with ulimit -l, systemd's LimitMEMLOCK or docker's --ulimit memlock=-1", limit)
}

// nameOf gives an enumeration's String method its text.
func nameOf[T ~uint8 | ~uint32 | ~int32](names map[T]string, kind string, value T) string {
	if name, ok := names[value]; ok {
		return name
	}
	return fmt.Sprintf("%s %d", kind, int64(value))
}

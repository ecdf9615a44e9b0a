// Package rawfd takes descriptors out of the hands of package os.
package rawfd

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Copy returns a non-blocking duplicate of file that neither the netpoller nor a
// finalizer knows of, or -1 and an error. The caller closes both.
func Copy(file *os.File) (int, error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return -1, err
	}
	fd := -1
	var dupErr error
	err = raw.Control(func(old uintptr) {
		if dupErr = unix.SetNonblock(int(old), true); dupErr == nil {
			fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0)
		}
	})
	return fd, errors.Join(err, os.NewSyscallError("fcntl", dupErr))
}

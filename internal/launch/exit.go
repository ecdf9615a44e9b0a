package launch

import (
	"errors"
	"io/fs"
	"os/exec"
)

// ExitCode is the status with which a command should report Run's error. It
// follows the shell: 127 for a program not found, 126 for one that cannot run.
func ExitCode(err error) int {
	rank, failed := errors.AsType[*RankError](err)
	switch {
	case err == nil:
		return 0
	case failed:
		return rank.ExitCode()
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return 127
	case errors.Is(err, fs.ErrPermission):
		return 126
	}
	return 1
}

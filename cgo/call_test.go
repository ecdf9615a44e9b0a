//go:build cgo

package cgo

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLoadNamesWhatIsMissing(t *testing.T) {
	require.ErrorContains(t, load("libibex-absent.so.1", nil), "libibex-absent.so.1")

	var fn function
	err := load("libc.so.6", []symbol{{&fn, "getpid", "NO_SUCH_VERSION"}})
	require.EqualError(t, err, "libc.so.6 lacks getpid@NO_SUCH_VERSION")
}

func TestStatusOfEitherSignIsAnErrno(t *testing.T) {
	require.NoError(t, statusError(0))
	require.Equal(t, syscall.ENOMEM, statusError(int(syscall.ENOMEM)))
	require.Equal(t, syscall.ENOMEM, statusError(-int(syscall.ENOMEM)))
}

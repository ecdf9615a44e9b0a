package ibnet

import (
	"bytes"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	childAddress = "CHILD_DIALS"
	childBytes   = 200 << 10
)

// runChild waits for a byte, writes, closes, and exits at once.
func runChild(address string) {
	c, err := Dial("tcp", address)
	if err == nil {
		err = errors.Join(write(c, []byte{1}), readOne(c), write(c, noise(childBytes)), c.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
	syscall.Exit(0)
}

func startChild(t *testing.T, o Options) (*exec.Cmd, *Conn) {
	l := listen(t, o)
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), childAddress+"="+l.Addr().String(), "IBEX_LINK="+o.Link, "IBEX_DEVICE="+o.Device, "IBEX_GRACE=1m")
	child.Stderr = os.Stderr
	require.NoError(t, child.Start())
	c := accept(t, l)
	require.NoError(t, readOne(c))
	return child, c
}

func TestExitAfterCloseLosesNothing(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		child, c := startChild(t, o)
		require.NoError(t, errors.Join(write(c, []byte{1}), child.Wait()))
		got, err := io.ReadAll(c)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(noise(childBytes), got))
	})
}

func TestDeadPeerIsNoEOF(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		child, c := startChild(t, o)
		reading := later(func() error { return readOne(c) })
		require.NoError(t, child.Process.Kill())
		assert.Error(t, child.Wait())
		assertOpError(t, <-reading, "read", syscall.ECONNRESET)
		assertOpError(t, write(c, []byte{1}), "write", syscall.ECONNRESET)
	})
}

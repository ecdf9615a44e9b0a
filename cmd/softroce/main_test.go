package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestMain makes the test binary the command when it is called by that name.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "softroce" {
		main()
		return
	}
	m.Run()
}

func commandPath(t *testing.T) string {
	self, err := os.Executable()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "softroce")
	require.NoError(t, os.Symlink(self, path))
	return path
}

func checkFailure(t *testing.T, args string, status int, complaint string) {
	cmd := exec.CommandContext(t.Context(), commandPath(t), strings.Fields(args)...)
	output, _ := cmd.CombinedOutput()
	assert.Equal(t, status, cmd.ProcessState.ExitCode(), args)
	assert.Contains(t, string(output), complaint, args)
}

func TestOwnFailuresHaveTheirOwnStatus(t *testing.T) {
	checkFailure(t, "run -- no-such-command", statusNotFound, "no-such-command")
	checkFailure(t, "run -- /etc/passwd", statusCannotExecute, "permission denied")
	checkFailure(t, "run --hosts 2 --cut 2@1s -- true", statusFailed, "--hosts 3")
	checkFailure(t, "run --timeout -1s -- true", statusFailed, "is negative")
}

// Package exampletest runs an example program as a job from its own test
// binary, so that the test needs no compiler and can run inside a VM.
package exampletest

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/launch"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// asProgram is the variable that makes the test binary run the example.
const asProgram = "IBEX_TEST_AS_PROGRAM"

// Main is the example's TestMain.
func Main(m *testing.M, main func()) {
	if os.Getenv(asProgram) == "" {
		os.Exit(m.Run())
	}
	main()
}

// Env holds the variables under which the test binary is the example.
func Env() []string { return []string{asProgram + "=1", "GORACE=atexit_sleep_ms=0"} }

// OverRC reports whether Run uses the rc link, as it does under softroce and on hardware.
func OverRC(t *testing.T) bool { return rxetest.InVM() || rxetest.OnHardware(t) }

// Run runs the example on some ranks, over rc if [OverRC] and otherwise with
// default settings, and returns the lines that it printed.
func Run(t *testing.T, ranks int, args ...string) []string {
	t.Helper()
	program, err := os.Executable()
	require.NoError(t, err)
	env := Env()
	if OverRC(t) {
		env = append(env, "IBEX_LINK=rc")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	err = launch.Run(ctx, launch.Spec{
		Ranks: ranks, Command: append([]string{program}, args...), Env: env, Stdout: &stdout, Stderr: &stderr,
	})
	require.NoError(t, err, stderr.String())
	return strings.Split(strings.TrimSpace(stdout.String()), "\n")
}

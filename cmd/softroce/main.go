// Softroce runs a command with a real soft-RoCE (rxe) device, on any Linux machine.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
)

// Exit statuses of softroce's own, as timeout(1) and the shell use them.
const (
	statusTimedOut      = 124
	statusFailed        = 125
	statusCannotExecute = 126
	statusNotFound      = 127
	statusSignalBase    = 128
)

func main() {
	root := &cobra.Command{
		Use:           "softroce",
		Short:         "Give a command a real soft-RoCE (rxe) device",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(runCommand(), shellCommand(), fetchCommand(), upCommand(), downCommand(), statusCommand())
	if err := root.Execute(); err != nil {
		// A command that failed has said why itself.
		if exit, ok := errors.AsType[*softroce.ExitError](err); !ok || exit.OutOfMemory {
			fmt.Fprintln(os.Stderr, "softroce:", err)
		}
		os.Exit(exitStatus(err))
	}
}

func exitStatus(err error) int {
	if exit, ok := errors.AsType[*softroce.ExitError](err); ok {
		return exit.Code()
	}
	if stop, ok := errors.AsType[*interruptedError](err); ok {
		return statusSignalBase + int(stop.signal)
	}
	if _, ok := errors.AsType[*exec.Error](err); ok {
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return statusNotFound
		}
		return statusCannotExecute
	}
	if errors.Is(err, errTimedOut) {
		return statusTimedOut
	}
	return statusFailed
}

// Command ibex starts jobs on this host, checks the host, and shows the settings in force.
package main

import (
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/ibex-rdma/ibex/internal/launch"
)

func main() {
	if err := newCommand().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "ibex:", err)
		os.Exit(launch.ExitCode(err))
	}
}

func newCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "ibex",
		Short:         "Start ibex jobs, and inspect their settings and their host",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.AddCommand(runCommand(), configCommand(), doctorCommand())
	return root
}

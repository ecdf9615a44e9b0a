package main

import (
	"github.com/spf13/cobra"

	"github.com/ibex-rdma/ibex/internal/launch"
)

func runCommand() *cobra.Command {
	spec := launch.Spec{ForwardSignals: true}
	cmd := &cobra.Command{
		Use:   "run -n N [--pin] [--] COMMAND [ARG...]",
		Short: "Run N ranks of a command on this host",
		Long: `Run N ranks of a command on this host, as one job on loopback.

Output is passed on in whole lines, stdin goes to rank 0, and signals go to every
rank; a second Ctrl-C kills them. When a rank fails, the others get 2 seconds to
end, then SIGTERM, then SIGKILL. The exit status is that of the first failure.`,
		Example:               "  ibex run -n 4 -- ./program --its-flag",
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			spec.Command = args
			spec.Stdin, spec.Stdout, spec.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
			return launch.Run(cmd.Context(), spec)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // flags after the command are the command's
	flags.IntVarP(&spec.Ranks, "ranks", "n", 0, "number of ranks")
	flags.BoolVar(&spec.Pin, "pin", false, "give each rank an equal share of the cores, or one core each in turn if there are too few")
	cobra.CheckErr(cmd.MarkFlagRequired("ranks"))
	return cmd
}

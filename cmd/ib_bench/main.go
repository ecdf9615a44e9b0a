// Ib_bench measures the latency, bandwidth and message rate of ibex.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/ibex-rdma/ibex/bench"
	"github.com/ibex-rdma/ibex/internal/launch"
)

func main() {
	if err := commandCalled(os.Args[0]).Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "ib_bench:", err)
		os.Exit(exitCode(err))
	}
}

// exitCode passes on a rank's status. A file that is missing must not give 127,
// which tells a script that ib_bench itself is.
func exitCode(err error) int {
	if rank, failed := errors.AsType[*launch.RankError](err); failed {
		return rank.ExitCode()
	}
	return 1
}

func rootCommand() *cobra.Command {
	var job bench.Job
	root := &cobra.Command{
		Use:   "ib_bench",
		Short: "Measure latency, bandwidth and message rate by size",
		Long: `Measure latency, bandwidth and message rate by size, on the best link there is.

On its own, ib_bench starts two ranks on this host. Under a launcher it joins
that job, in which ranks 0 and 1 form a pair, then 2 and 3, and so on.`,
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			sweep := bench.QuickSweep()
			sweep.Percentiles = job.Outputs.Any()
			return job.Run(cmd.Context(), sweep, bench.Table(console(cmd, job.Outputs)))
		},
	}
	addJobFlags(root, &job)
	addOutputFlags(root, &job.Outputs)
	root.AddCommand(sweepCommand(&job), workloadsCommand(&job), fabricCommand(), compareCommand(), reportCommand())
	addRawCommands(root)
	return root
}

func workloadsCommand(job *bench.Job) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "workloads [flags] SECONDS NAME:ARG...",
		Short: "Run the workloads on which ibex is compared with MPI libraries",
		Long: `Run each workload and print "NAME:ARG value unit". A timed figure is the median of
five batches that together last about SECONDS.

` + bench.WorkloadHelp(),
		Example: "  ib_bench workloads 0.5 lat:8 bw:1M threads:16",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return fmt.Errorf("give SECONDS and at least one workload, as in\n%s", cmd.Example)
			}
			suite, err := bench.ParseWorkloads(args[0], args[1:])
			if err != nil {
				return err
			}
			return job.Run(cmd.Context(), suite, bench.Lines(console(cmd, job.Outputs), cmd.ErrOrStderr()))
		},
	}
	addOutputFlags(cmd, &job.Outputs)
	return cmd
}

func addJobFlags(cmd *cobra.Command, job *bench.Job) {
	flags := cmd.PersistentFlags()
	flags.BoolVar(&job.Alloc, "alloc", false, "take the buffers from Session.Alloc, in place of plain Go slices")
	flags.BoolVar(&job.NoPin, "no-pin", false, "do not pin the two local ranks to cores")
	flags.StringVar(&job.CPUProfile, "cpuprofile", "", "write each rank's CPU profile to `PREFIX`.RANK.pprof")

	// The environment overrides a program's options, so a flag has to replace the variable.
	setting := func(name, variable, usage string) {
		flags.Func(name, usage+" (sets "+variable+")", func(value string) error { return os.Setenv(variable, value) })
	}
	setting("link", "IBEX_LINK", "the `LINKS` that may be used, best first, out of shm, rc and tcp")
	setting("device", "IBEX_DEVICE", "the RDMA device that rc uses, as `NAME[:PORT]`")
}

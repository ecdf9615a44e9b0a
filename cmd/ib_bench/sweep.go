package main

import (
	"github.com/spf13/cobra"

	"github.com/ibex-rdma/ibex/bench"
)

func sweepCommand(job *bench.Job) *cobra.Command {
	var sizes, seconds string
	cmd := &cobra.Command{
		Use:   "sweep [flags] [TEST...]",
		Short: "Run tests like the OSU benchmarks at each of several sizes",
		Long: `Run tests through the whole transport at each of several sizes.

Between pairs:   lat, bw, bibw, rate (the default is these four)
Over all ranks:  allreduce, bcast, allgather, alltoall ("collectives" is these four)

"all" is all eight, and OSU's names, such as osu_latency, work too.`,
		Example: "  ib_bench sweep lat bw --sizes 8-1M --html report.html",
		RunE: func(cmd *cobra.Command, tests []string) error {
			sweep, err := bench.ParseSweep(tests, sizes, seconds)
			if err != nil {
				return err
			}
			return job.Run(cmd.Context(), sweep, bench.Table(console(cmd, job.Outputs)))
		},
	}
	cmd.Flags().StringVarP(&sizes, "sizes", "m", "8-4M", "message `SIZES`: a list such as 8,100,64k, in which a range such as 1k-1M doubles")
	cmd.Flags().StringVar(&seconds, "seconds", "0.2", "the `SECONDS` behind each figure")
	addOutputFlags(cmd, &job.Outputs)
	return cmd
}

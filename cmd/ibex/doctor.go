package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/ibex-rdma/ibex/internal/doctor"
)

func doctorCommand() *cobra.Command {
	var options doctor.Options
	var asJSON, asRank bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, and give the cure for each fault",
		Long: `Check the settings, libibverbs and its providers, each device's permissions,
ports, GIDs and MTU, and the memlock limit. Then pass messages between two local
processes on each allowed link. Run it as the job's user, with the job's settings.

The exit status is 1 if a check fails, and 0 if there are at most warnings. RDMA
faults are warnings as long as one port works. On a host with no RDMA device they
are warnings too, unless IBEX_DEVICE is set or IBEX_LINK has rc without tcp.`,
		Example: "  ibex doctor\n  IBEX_LINK=shm,rc ibex doctor --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := cmd.OutOrStdout()
			if asRank {
				return doctor.RunRank(cmd.Context(), out)
			}
			if options.Timeout <= 0 {
				return fmt.Errorf("--timeout is %v: give a time above zero, such as 30s", options.Timeout)
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			options.RankCommand = []string{self, cmd.Name(), "--as-rank"}
			report := doctor.Examine(cmd.Context(), options)
			if !report.Healthy {
				err = errors.New("this host failed a check")
			}
			if asJSON {
				return errors.Join(err, json.NewEncoder(out).Encode(report))
			}
			return errors.Join(err, report.Print(out))
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	flags.DurationVar(&options.Timeout, "timeout", doctor.DefaultTimeout, "time limit of each step")
	flags.BoolVar(&asRank, "as-rank", false, "be one end of a transfer check")
	cobra.CheckErr(flags.MarkHidden("as-rank"))
	return cmd
}

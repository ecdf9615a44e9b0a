package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/ibex-rdma/ibex/bench/result"
)

// addOutputFlags gives a command the flags with which every run is saved.
func addOutputFlags(cmd *cobra.Command, outputs *result.Outputs) {
	flags := cmd.Flags()
	flags.StringVar(&outputs.JSON, "json", "", "save the run in `FILE`, for programs, compare and report (- is standard output)")
	flags.StringVar(&outputs.CSV, "csv", "", "save a row for each measurement in `FILE`")
	flags.StringVar(&outputs.GoBench, "gobench", "", "save Go's benchmark format in `FILE`, for benchstat")
	flags.StringVar(&outputs.HTML, "html", "", "save a self-contained report with charts in `FILE`")
	flags.StringVar(&outputs.Label, "label", "", "name the saved run with `TEXT`")
}

// console returns where a command prints its table.
func console(cmd *cobra.Command, outputs result.Outputs) io.Writer {
	if outputs.TakesStdout() {
		return cmd.ErrOrStderr()
	}
	return cmd.OutOrStdout()
}

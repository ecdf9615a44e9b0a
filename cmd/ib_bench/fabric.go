package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ibex-rdma/ibex/bench"
	"github.com/ibex-rdma/ibex/bench/fabric"
)

func fabricCommand() *cobra.Command {
	var test fabric.Test
	var size, seconds, timeout string
	cmd := &cobra.Command{
		Use:   "fabric [flags]",
		Short: "Test a cluster's RDMA network, and rank the suspect ports",
		Long: `Measure every port of a cluster over rc: all pairs, then bisection and incast.
Start one rank on each host. It ends with the suspects, worst first, and fails
if a port is down, a node is lost, a flow fails or a pair is below --min-gbits.`,
		Example: "  srun --ntasks-per-node 1 --kill-on-bad-exit=0 ib_bench fabric --min-gbits 180 --html fabric.html",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, name := range []string{"alloc", "cpuprofile", "link"} {
				if cmd.Flags().Changed(name) && (name != "link" || os.Getenv("IBEX_LINK") != "rc") {
					return fmt.Errorf("fabric measures plain memory over rc, and takes no --%s", name)
				}
			}
			sizes, err := bench.ParseSizes(size)
			if err != nil || len(sizes) != 1 || sizes[0] > fabric.MaxSize {
				return fmt.Errorf("--size %q: want one size from 8 bytes to %d MiB, such as 64k", size, fabric.MaxSize>>20)
			}
			test.Size = sizes[0]
			if test.Span, err = bench.ParseSeconds(seconds); err != nil {
				return fmt.Errorf("--seconds %w", err)
			}
			if test.Patience, err = bench.ParseSeconds(timeout); err != nil {
				return fmt.Errorf("--timeout %w", err)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return test.Run(ctx, console(cmd, test.Outputs))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&size, "size", "1M", "the `BYTES` in a message")
	flags.StringVar(&seconds, "seconds", "0.5", "measure each step for `SECONDS`")
	flags.StringVar(&timeout, "timeout", "20", "a flow that takes `SECONDS` longer has failed")
	flags.Func("min-gbits", "fail if a pair is below `GBITS` a second in either direction", func(text string) (err error) {
		test.MinGbits, err = parseAmount(text, "gb/s", "gbit/s", "gbps", "gbits", "gbit", "gb", "g")
		return err
	})
	addOutputFlags(cmd, &test.Outputs)
	return cmd
}

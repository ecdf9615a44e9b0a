package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ibex-rdma/ibex/bench/result"
)

func compareCommand() *cobra.Command {
	var limits result.Limits
	cmd := &cobra.Command{
		Use:     "compare [flags] OLD.json NEW.json",
		Short:   "Set two saved runs side by side, and fail on a slowdown",
		Example: "  ib_bench compare main.json branch.json --max-slowdown 10%",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) != 2 {
				return fmt.Errorf("give two files from --json, as in\n%s", cmd.Example)
			}
			before, beforeErr := result.Read(paths[0])
			after, afterErr := result.Read(paths[1])
			if err := errors.Join(beforeErr, afterErr); err != nil {
				return err
			}
			return result.Compare(cmd.OutOrStdout(), before, after, limits)
		},
	}
	limitFlag := func(name, what string, limit **float64) {
		cmd.Flags().Func(name, "fail if "+what+" is more than `PERCENT` worse", func(text string) error {
			percent, err := parseAmount(text, "%")
			*limit = &percent
			return err
		})
	}
	limitFlag("max-slowdown", "a mean or median latency, a bandwidth or a rate", &limits.Typical)
	limitFlag("max-tail-slowdown", "a 99th or 99.9th percentile", &limits.Tail)
	return cmd
}

func reportCommand() *cobra.Command {
	var outputs result.Outputs
	cmd := &cobra.Command{
		Use:     "report [flags] RUN.json",
		Short:   "Write a saved run in other formats",
		Example: "  ib_bench report run.json --html run.html",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) != 1 || !outputs.Any() {
				return fmt.Errorf("give one file from --json and at least one format, as in\n%s", cmd.Example)
			}
			run, readErr := result.Read(paths[0])
			if err := errors.Join(readErr, outputs.Check(), outputs.Spare(paths[0])); err != nil {
				return err
			}
			return outputs.Save(run)
		},
	}
	addOutputFlags(cmd, &outputs)
	return cmd
}

// parseAmount reads a number that is not negative, with or without one of the units.
func parseAmount(text string, units ...string) (float64, error) {
	number := strings.ToLower(strings.TrimSpace(text))
	for _, unit := range units {
		number = strings.TrimSuffix(number, unit)
	}
	amount, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil || amount < 0 || math.IsNaN(amount) || math.IsInf(amount, 0) {
		return 0, errors.New("want a number of 0 or more, such as 10 or 2.5")
	}
	return amount, nil
}

package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/ibex-rdma/ibex/bench/perftest"
	"github.com/ibex-rdma/ibex/internal/config"
)

// addFlags defines perftest's flags under its names, and then ib_bench's own.
func (r *rawTest) addFlags(flags *pflag.FlagSet) {
	o := &r.options
	flags.SortFlags = false
	flags.StringVarP(&r.host.Device, "ib-dev", "d", "", "the RDMA `DEVICE` (default the first)")
	flags.Uint8VarP((*uint8)(&r.host.Port), "ib-port", "i", 1, "the device's `PORT`")
	auto := func(value *int, name, letter, usage string) {
		*value = perftest.Auto
		flags.FuncP(name, letter, usage, func(text string) error {
			number, err := strconv.ParseUint(strings.TrimSpace(text), 0, 31)
			*value = int(number)
			return errors.Unwrap(err)
		})
	}
	auto(&r.host.GIDIndex, "gid-index", "x", "the GID's `INDEX` (default the best)")
	flags.Uint16VarP(&r.port, "port", "p", 18515, "the server's TCP `PORT`")

	flags.FuncP("size", "s", fmt.Sprintf("`BYTES` in a message, such as 4096 or 1M (default %d)", o.Size), func(text string) (err error) {
		o.Size, err = config.ParseSize(text)
		return err
	})
	flags.BoolVarP(&o.AllSizes, "all", "a", false, "every power of two from 2 bytes to 8 MiB")
	flags.IntVarP(&o.Iterations, "iters", "n", o.Iterations, "`COUNT` of messages on each queue pair, at least 5")
	flags.FuncP("duration", "D", "run for `SECONDS` instead of -n", seconds(&o.Duration))
	flags.FuncP("margin", "f", "`SECONDS` left unmeasured at each end of -D (default a quarter)", seconds(&o.Margin))
	flags.BoolVar(&o.Forever, "run_infinitely", false, "print a row every -D seconds (default 5) until interrupted")

	flags.IntVarP(&o.TxDepth, "tx-depth", "t", o.TxDepth, "`COUNT` of sends outstanding")
	flags.IntVarP(&o.RxDepth, "rx-depth", "r", o.RxDepth, "`COUNT` of receives posted")
	flags.IntVarP(&o.QPs, "qp", "q", o.QPs, "`COUNT` of queue pairs")
	flags.IntVarP(&o.PostList, "post_list", "l", o.PostList, "`COUNT` of requests in one post")
	auto(&o.CQMod, "cq-mod", "Q", "one completion for this `COUNT` of sends (default 100, or 1 above 8 KiB)")
	auto(&o.Inline, "inline_size", "I", "send up to this many `BYTES` inline")
	auto(&o.MTU, "mtu", "m", "the path's MTU in `BYTES` (default the ports' active one)")
	auto(&o.Outstanding, "outs", "o", "`COUNT` of reads or atomics in flight (default the devices' limit)")
	flags.IntVarP(&o.Timeout, "qp-timeout", "u", o.Timeout, "time out after 4 µs times 2 to this `POWER`")
	flags.IntVarP(&o.SL, "sl", "S", 0, "the service `LEVEL`")
	flags.IntVar(&o.TrafficClass, "tclass", 0, "the traffic `CLASS`")
	flags.IntVarP(&o.TrafficClass, "tos", "T", 0, "the same as --tclass `CLASS`")
	flags.FuncP("connection", "c", "the `TRANSPORT`: RC (default), or UD for the send tests", either(&o.Datagram, "RC", "UD"))
	flags.FuncP("atomic_type", "A", "the `OPERATION`: FETCH_AND_ADD (default) or CMP_AND_SWAP", either(&o.CompareSwap, "FETCH_AND_ADD", "CMP_AND_SWAP"))
	flags.BoolVarP(&o.Bidirectional, "bidirectional", "b", false, "both ends send, and their figures are added")
	flags.BoolVarP(&o.Events, "events", "e", false, "sleep on completion events instead of polling")
	flags.BoolVarP(&o.CM, "rdma_cm", "R", false, "connect through rdma_cm, whose route then decides -x, -m and -S")
	flags.BoolVar(&o.WarmUp, "perform_warm_up", !r.format.Stock, "run an unmeasured round before each size")

	flags.BoolVarP(&o.NoPeak, "noPeak", "N", false, "do not work out the peak bandwidth")
	flags.BoolP("CPU-freq", "F", false, "no effect: the clock does not depend on the processor's frequency")
	flags.BoolVar(&r.format.Gbits, "report_gbits", false, "print Gb/s instead of MiB/s")
	flags.BoolVar(&r.format.CPU, "cpu_util", false, "print the client's CPU use among the stock columns")
	figures := perftest.Figures(o.Test)
	flags.Func("output", "print one `FIGURE` alone: "+strings.Join(figures, " or "), func(text string) error {
		if r.only = strings.ToLower(strings.TrimSpace(text)); !slices.Contains(figures, r.only) {
			return fmt.Errorf("%s has %s", o.Test, strings.Join(figures, " and "))
		}
		return nil
	})
	flags.BoolVar(&r.stockJSON, "out_json", false, "write the last row in perftest's JSON")
	flags.StringVar(&r.stockJSONPath, "out_json_file", "perftest_out.json", "write that JSON to `FILE`")

	flags.BoolVar(&r.local, "local", false, "run both ends in this process")
	flags.BoolVar(&r.once, "once", r.format.Stock, "as a server, exit after one client")
	flags.StringVar(&r.listen, "listen", "", "as a server, listen on this `ADDRESS` alone")
	flags.UintSliceVar(&r.cores, "core", nil, "pin the measuring thread to a `CORE`; with --local, give CLIENT,SERVER")
	flags.Lookup("core").DefValue = ""
	flags.BoolVar(&o.Verify, "verify", false, "check every byte of every message, at a cost in speed")
}

// allowAbbreviations accepts any unique start of a long flag, as getopt does
// for perftest: --report_gbit is common in scripts.
func allowAbbreviations(flags *pflag.FlagSet) {
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, typed string) pflag.NormalizedName {
		matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, typed) })
		if len(matches) == 1 {
			typed = matches[0]
		}
		return pflag.NormalizedName(typed)
	})
}

func seconds(value *time.Duration) func(string) error {
	return func(text string) error {
		number, err := strconv.ParseFloat(strings.TrimSuffix(strings.TrimSpace(text), "s"), 64)
		if err != nil || math.IsNaN(number) || number < 0 || number > 1e9 {
			return errors.New("give a number of seconds, such as 10 or 0.5")
		}
		*value = time.Duration(number * float64(time.Second))
		return nil
	}
}

// either parses a choice of two, in any case.
func either(isSecond *bool, first, second string) func(string) error {
	return func(text string) error {
		choice := strings.ToUpper(strings.TrimSpace(text))
		if *isSecond = choice == second; choice != first && choice != second {
			return fmt.Errorf("only %s and %s are supported", first, second)
		}
		return nil
	}
}

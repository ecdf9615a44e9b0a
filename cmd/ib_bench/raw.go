package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ibex-rdma/ibex/bench/perftest"
	"github.com/ibex-rdma/ibex/bench/result"
)

// commandCalled returns the test that a link such as ib_write_bw stands for, or
// else all of ib_bench.
func commandCalled(path string) *cobra.Command {
	for _, test := range perftest.Tests() {
		if filepath.Base(path) == "ib_"+test.String() {
			return rawCommand(test, true)
		}
	}
	return rootCommand()
}

// addRawCommands adds the eight tests. Each runs as a command apart, which
// keeps out the transport's flags that it would otherwise inherit.
func addRawCommands(root *cobra.Command) {
	for _, test := range perftest.Tests() {
		apart := rawCommand(test, false)
		entry := &cobra.Command{
			Use: test.String(), Short: apart.Short, DisableFlagParsing: true,
			RunE: func(cmd *cobra.Command, args []string) error {
				apart.SetArgs(append([]string{}, args...)) // nil would stand for os.Args
				apart.SetOut(cmd.OutOrStdout())
				apart.SetErr(cmd.ErrOrStderr())
				return apart.ExecuteContext(cmd.Context())
			},
		}
		entry.SetHelpFunc(func(cmd *cobra.Command, _ []string) { _ = entry.RunE(cmd, []string{"--help"}) })
		root.AddCommand(entry)
	}
}

// rawTest holds the flags of one of the eight tests.
type rawTest struct {
	options perftest.Options
	host    perftest.Host
	cores   []uint

	local, once bool
	listen      string
	port        uint16

	format        perftest.Format
	only          string
	stockJSON     bool
	stockJSONPath string
	outputs       result.Outputs
}

func rawCommand(test perftest.Test, stock bool) *cobra.Command {
	r := &rawTest{options: perftest.Defaults(test), format: perftest.Format{Stock: stock}}
	name := "ib_bench " + test.String()
	if stock {
		name = "ib_" + test.String()
	}
	cmd := &cobra.Command{
		Use:         test.String() + " [flags] [SERVER]",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: name},
		Short:       "Measure raw verbs, as perftest's ib_" + test.String() + " does",
		Long: `Measure raw verbs, with the flags, defaults and units of perftest's ib_` + test.String() + `.

With no SERVER this is the server. The client sends it the test and its options,
so it needs no flags but -d, -i, -x, -p, --core and those of its own output.`,
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		Args:              cobra.MaximumNArgs(1),
		RunE:              r.run,
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; %s --help lists the flags that are supported", err, name)
	})
	r.addFlags(cmd.Flags())
	if !stock {
		addOutputFlags(cmd, &r.outputs)
	}
	cmd.InitDefaultHelpFlag()
	allowAbbreviations(cmd.Flags())
	return cmd
}

func (r *rawTest) check(servers []string) error {
	serves := !r.local && len(servers) == 0
	switch cores := len(r.cores); {
	case r.local && len(servers) > 0:
		return errors.New("--local runs both ends here: name no server")
	case r.local && cores > 0 && (cores != 2 || r.cores[0] == r.cores[1]):
		return errors.New("with --local, --core takes two different cores: CLIENT,SERVER")
	case !r.local && cores > 1:
		return errors.New("--core takes one core, except with --local")
	case serves && r.outputs.Any():
		return errors.New("the client saves the run: give --json, --csv, --gobench and --html there")
	case !serves && r.listen != "":
		return errors.New("--listen is for the server")
	}
	return errors.Join(r.options.Check(), r.outputs.Check())
}

// hostOf returns the settings of this process's first or second end.
func (r *rawTest) hostOf(end int) perftest.Host {
	host := r.host
	if host.Core = perftest.Auto; len(r.cores) > 0 {
		host.Core = int(min(r.cores[end], 1<<30))
	}
	return host
}

func (r *rawTest) run(cmd *cobra.Command, servers []string) error {
	if err := r.check(servers); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	table := &perftest.Table{Format: r.format, Out: console(cmd, r.outputs), Only: r.only}
	defer table.Close()
	observers := []perftest.Observer{table}
	if r.stockJSON || cmd.Flags().Changed("out_json_file") {
		observers = append(observers, &perftest.StockJSON{Format: r.format, Path: r.stockJSONPath})
	}
	if !r.local && len(servers) == 0 {
		return r.serve(ctx, cmd, observers)
	}

	saved := result.NewRun(r.options.Test.String())
	if r.outputs.Any() {
		observers = append(observers, &perftest.Recorder{Run: saved})
	}
	r.options.Seed = rand.Uint64()
	var err error
	if r.local {
		if runtime.GOMAXPROCS(0) < 2 && !r.options.Events {
			cmd.PrintErrln("ib_bench: the two ends take turns on one core, so the figures are the scheduler's: allow two cores")
		}
		err = perftest.Local(ctx, r.hostOf(0), r.hostOf(1), r.options, observers...)
	} else {
		err = perftest.Dial(ctx, r.address(servers[0]), r.hostOf(0), r.options, observers...)
	}
	if len(saved.Records) == 0 {
		return err
	}
	if err != nil {
		saved.Notes = append(saved.Notes, "the run ended early: "+err.Error())
	}
	return errors.Join(err, r.outputs.Save(saved))
}

// address adds -p to a host, unless that has a port already.
func (r *rawTest) address(host string) string {
	host = strings.TrimSpace(host)
	if _, _, err := net.SplitHostPort(host); err == nil {
		return host
	}
	return net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(int(r.port)))
}

func (r *rawTest) serve(ctx context.Context, cmd *cobra.Command, observers []perftest.Observer) error {
	server := perftest.Server{
		Host: r.hostOf(0), Observers: observers, Once: r.once, WatchCM: r.options.CM,
		Failed: func(err error) { cmd.PrintErrln("ib_bench:", err) },
	}
	if err := server.Host.Check(); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", r.address(r.listen))
	if err != nil {
		return fmt.Errorf("%w: choose another with -p or --listen", err)
	}
	if r.only == "" {
		fmt.Fprintf(cmd.OutOrStdout(), "* Waiting for client to connect on %s *\n", listener.Addr())
	}
	return server.Serve(ctx, listener.(*net.TCPListener))
}

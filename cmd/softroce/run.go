package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
)

var errTimedOut = errors.New("timed out")

// drainTime is how long a job that has been killed may take to pass on its output.
const drainTime = 2 * time.Second

type runFlags struct {
	opts    softroce.Options
	cuts    []cut
	timeout time.Duration
	verbose bool
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command with an rxe device, the host's or a VM's",
		Long: `Run a command with an rxe device: the host's if it has one that works, or else
one in a throwaway VM. The VM sees the host's files, and can write the working
folder, the temporary folder and each --share.

The exit status is the command's, or 124 after --timeout, 125 if softroce itself
failed, 126 if the command cannot be executed and 127 if it was not found.`,
		Example: `  softroce run -- ibv_devinfo
  go test -exec 'softroce run --' ./...
  softroce run --hosts 2 --mtu 9000,1500 --loss 1% -- ./my-job`,
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), args) },
	}
	f.addMachineFlags(cmd)
	flags := cmd.Flags()
	flags.Var(scalar(&f.opts.Hosts, parseCount), "hosts", "run on `N` VMs joined by a private wire, a rank on each")
	flags.Var(list(&f.opts.MTU, parseCount), "mtu", "MTU in `bytes`, one for all hosts or one for each (default 9000)")
	flags.Var(list(&f.opts.Loss, parseLoss), "loss", "`percentage` of frames lost, such as 1%, one for all hosts or one for each")
	flags.Var(list(&f.opts.Delay, time.ParseDuration), "delay", "one-way `delay`, such as 2ms, one for all hosts or one for each")
	flags.Var(list(&f.cuts, parseCut), "cut", "cut a host's link, as `HOST@FROM[-UNTIL]` after the command starts: 1@5s-8s")
	flags.BoolVar(&f.opts.KeepGoing, "keep-going", false, "do not stop the other hosts ten seconds after one has failed")
	return cmd
}

func shellCommand() *cobra.Command {
	f := runFlags{opts: softroce.Options{Terminal: true}}
	cmd := &cobra.Command{
		Use:   "shell [flags] [-- COMMAND [ARG...]]",
		Short: "Open a shell, or another interactive program, with an rxe device",
		Long:  "Like run, but the command gets a terminal, and is $SHELL unless one is given.",
		Example: `  softroce shell
  softroce shell -- gdb ./my-program`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				args = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
			}
			return f.run(cmd.Context(), args)
		},
	}
	f.addMachineFlags(cmd)
	return cmd
}

func fetchCommand() *cobra.Command {
	opts := softroce.Options{Log: slog.Default()}
	cmd := &cobra.Command{
		Use:   "fetch",
		Short: "Put the VM's kernel in the cache, so that later runs need no network",
		Long: `Put the VM's kernel and its modules in the cache, with their checksums, and print
their folder. This needs no root. SOFTROCE_CACHE moves the cache.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Ending by way of the context removes a half-done download.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			folder, err := softroce.Fetch(ctx, opts)
			if err != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			fmt.Println(folder)
			return nil
		},
	}
	addKernelFlag(cmd, &opts)
	return cmd
}

func (f *runFlags) addMachineFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.Var(scalar(&f.opts.Mode, parseWord), "mode", "where to run: `auto|host|vm` (default auto)")
	flags.DurationVar(&f.timeout, "timeout", 0, "kill the command after this long, boot included")
	flags.StringArrayVar(&f.opts.Shares, "share", nil, "another `folder` that the VM may write; may be repeated")
	flags.Var(scalar(&f.opts.Memory, parseMemory), "memory", "each VM's memory, as a `size` such as 512M or 8G (default 4G)")
	flags.Var(scalar(&f.opts.Memlock, parseMemlock), "memlock", "limit locked memory, even for root, to a `size` such as 64K (default unlimited)")
	flags.BoolVar(&f.opts.Net, "net", false, "let the VM reach the host's network, and the host's loopback as \"gateway\"")
	flags.Var(scalar(&f.opts.CPUs, parseCount), "cpus", "each VM's processor `count` (default its share of the host's, 2 to 8)")
	addKernelFlag(cmd, &f.opts)
	flags.Var(scalar(&f.opts.Accel, parseWord), "accel", "what runs the VM: `auto|kvm|tcg` (default auto)")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "say where the command runs, and why")
}

func addKernelFlag(cmd *cobra.Command, opts *softroce.Options) {
	cmd.Flags().StringVar(&opts.Kernel, "kernel", "",
		"a kernel `file`: a .deb, or boot/vmlinuz-VERSION (default the distribution's)")
}

func (f *runFlags) run(ctx context.Context, command []string) error {
	for _, c := range f.cuts {
		if f.opts.Hosts < 2 || c.host >= f.opts.Hosts {
			return fmt.Errorf("--cut of host %d needs --hosts %d or more", c.host, max(c.host+1, 2))
		}
	}
	if f.timeout < 0 {
		return fmt.Errorf("--timeout %v is negative: give a duration such as 10m, or 0 for none", f.timeout)
	}
	if f.timeout != 0 {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("%w after %v", errTimedOut, f.timeout))
		defer cancel()
	}
	if f.verbose {
		slog.SetLogLoggerLevel(slog.LevelDebug)
	}
	f.opts.Log = slog.Default()
	f.opts.Stdin, f.opts.Stdout, f.opts.Stderr = os.Stdin, os.Stdout, os.Stderr

	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	running := forwardSignals(interrupt)
	job, err := softroce.Start(ctx, f.opts, command...)
	if err != nil {
		return err
	}
	running(job.Signal)
	if f.opts.Terminal {
		go forwardResizes(job)
	}
	for _, c := range f.cuts {
		c.schedule(job)
	}
	return await(ctx, job.Wait)
}

// await calls wait, but gives up soon after ctx has ended: a job whose output
// nobody reads is never done, even once it has been killed.
func await(ctx context.Context, wait func() error) error {
	done := make(chan error, 2)
	go func() { done <- wait() }()
	stop := context.AfterFunc(ctx, func() {
		time.Sleep(drainTime)
		done <- context.Cause(ctx)
	})
	defer stop()
	return <-done
}

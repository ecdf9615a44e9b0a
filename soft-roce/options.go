package softroce

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"
)

// A Mode says where the command runs.
type Mode string

// The modes.
const (
	ModeAuto Mode = "auto" // on the host if it has a working rxe device, or else in a VM
	ModeHost Mode = "host"
	ModeVM   Mode = "vm"
)

// An Accel says what executes a guest's instructions.
type Accel string

// The accelerators.
const (
	AccelAuto Accel = "auto" // KVM if it can run an ordinary guest, or else TCG
	AccelKVM  Accel = "kvm"
	AccelTCG  Accel = "tcg" // QEMU's emulation
)

// Defaults and limits of Options.
const (
	DefaultMemory = 4 << 30
	DefaultMTU    = 9000
	MaxHosts      = 32

	minMemory = 256 << 20
	minMTU    = 1280 // IPv6's least, which GID 0 needs
	maxMTU    = 65535
)

// Options say how to run a command. The zero value runs it once, wherever a
// device can be had, with no input and its output discarded.
type Options struct {
	Mode Mode

	// Dir and Env are as in os/exec. SOFTROCE_DEVICE is added to Env, and in a
	// VM so is TMPDIR, unless it is set.
	Dir string
	Env []string
	// Stdin goes to host 0. A VM reads ahead of its command, and one Read may
	// still be blocked when the job has ended.
	Stdin io.Reader
	// Stdout and Stderr get whole lines when Hosts is set.
	Stdout, Stderr io.Writer
	// Terminal gives the command in a VM a terminal, if Stdin is one. Stdin is
	// then in raw mode while the job runs, and all output goes to Stdout.
	// Job.Signal(SIGWINCH) passes on a change of its size.
	Terminal bool
	// Log is told of slow steps at level Info, and of choices at level Debug.
	Log *slog.Logger

	// Shares are folders that a guest may write, besides Dir and the temporary folder.
	Shares []string
	// Memory is each guest's memory in bytes. The host pays only for what is used.
	Memory int64
	// Memlock, if set, is the most bytes that a process in a guest may lock or
	// register. It binds root too.
	Memlock int64
	// Net lets a guest connect to whatever the host can, and to the host's
	// loopback under the name "gateway".
	Net bool
	// CPUs is each guest's processor count: by default its share of the host's, from 2 to 8.
	CPUs int
	// Kernel is a Debian kernel package, or an image ROOT/boot/vmlinuz-VERSION
	// with its modules under ROOT. By default the distribution's is downloaded.
	Kernel string
	Accel  Accel

	// Hosts, if set, boots that many VMs on a private wire and runs the command on
	// each, with IBEX_RANK, IBEX_SIZE, IBEX_ROOT and IBEX_JOB_KEY set.
	Hosts int
	// MTU, Loss (a fraction of frames) and Delay (one way) each hold one value for
	// all hosts, or one for each. Between two hosts the worse value applies.
	MTU   []int
	Loss  []float64
	Delay []time.Duration
	// KeepGoing lets the other hosts run on for as long as they like after the
	// command has failed on one. Otherwise they have ten seconds.
	KeepGoing bool
}

func (o Options) logger() *slog.Logger { return cmp.Or(o.Log, slog.New(slog.DiscardHandler)) }

// A plan is a checked command and its Options, with every default filled in:
// Dir is absolute, and MTU, Loss and Delay have a value for each of the guests.
type plan struct {
	Options
	path   string
	args   []string
	guests int
}

func newPlan(opts Options, args []string) (*plan, error) {
	if len(args) == 0 {
		return nil, errors.New("no command to run")
	}
	if opts.Hosts < 0 || opts.Hosts > MaxHosts {
		return nil, fmt.Errorf("%d hosts: give 1 to %d", opts.Hosts, MaxHosts)
	}
	p := &plan{Options: opts, args: args, guests: max(opts.Hosts, 1)}
	p.Mode = cmp.Or(p.Mode, ModeAuto)
	p.Accel = cmp.Or(p.Accel, AccelAuto)
	p.Memory = cmp.Or(p.Memory, DefaultMemory)
	p.CPUs = cmp.Or(p.CPUs, min(max(runtime.NumCPU()/p.guests, 2), 8))
	p.Log = opts.logger()
	err := errors.Join(
		p.settleMode(),
		p.checkMachine(),
		spread(&p.MTU, "MTU", p.guests, DefaultMTU, minMTU, maxMTU),
		spread(&p.Loss, "loss", p.guests, 0, 0, 1),
		spread(&p.Delay, "delay", p.guests, 0, 0, time.Minute),
		p.resolveCommand(),
	)
	if err != nil {
		return nil, err
	}
	return p, p.resolveShares()
}

// settleMode makes sure that settings which only a VM can honour are not ignored.
func (p *plan) settleMode() error {
	if !slices.Contains([]Mode{ModeAuto, ModeHost, ModeVM}, p.Mode) {
		return fmt.Errorf("unknown mode %q: use auto, host or vm", p.Mode)
	}
	if p.guests == 1 && len(p.Loss)+len(p.Delay) > 0 {
		return errors.New("loss and delay act on the wire between hosts: ask for two hosts or more")
	}
	if p.Terminal && p.Hosts > 0 {
		return errors.New("hosts cannot share a terminal: ask for one or the other")
	}
	if p.Hosts > 0 || p.Kernel != "" || len(p.MTU) > 0 || p.Memlock != 0 {
		if p.Mode == ModeHost {
			return errors.New("hosts, a kernel, an MTU or a memlock limit can be chosen only for a VM: use mode auto or vm")
		}
		p.Mode = ModeVM
	}
	return nil
}

func (p *plan) checkMachine() error {
	switch {
	case !slices.Contains([]Accel{AccelAuto, AccelKVM, AccelTCG}, p.Accel):
		return fmt.Errorf("unknown accelerator %q: use auto, kvm or tcg", p.Accel)
	case p.Memory < minMemory:
		return fmt.Errorf("%d bytes of memory cannot boot a guest: give %d MiB or more", p.Memory, minMemory>>20)
	case p.Memlock < 0:
		return fmt.Errorf("a memlock limit of %d bytes: give a size, or zero for no limit", p.Memlock)
	case p.CPUs < 1:
		return fmt.Errorf("%d CPUs: give one or more", p.CPUs)
	}
	return nil
}

// spread turns no value, one for all or one for each into one for each.
func spread[T cmp.Ordered](values *[]T, name string, hosts int, fallback, least, most T) error {
	switch len(*values) {
	case 0:
		*values = slices.Repeat([]T{fallback}, hosts)
	case 1:
		*values = slices.Repeat(*values, hosts)
	case hosts:
	default:
		return fmt.Errorf("%d values of %s for %d hosts: give one for all, or one for each", len(*values), name, hosts)
	}
	for _, value := range *values {
		if cmp.Less(value, least) || value > most { // Less also catches NaN
			return fmt.Errorf("%s %v is not between %v and %v", name, value, least, most)
		}
	}
	return nil
}

// resolveCommand looks the command up on the host, whose files a guest shares,
// so that a misspelled name costs no boot.
func (p *plan) resolveCommand() (err error) {
	if p.Dir, err = filepath.Abs(p.Dir); err != nil {
		return err
	}
	if p.Env == nil {
		p.Env = (&exec.Cmd{Dir: p.Dir}).Environ()
	}
	name := p.args[0]
	if strings.Contains(name, "/") && !filepath.IsAbs(name) {
		name = p.Dir + "/" + name
	}
	p.path, err = exec.LookPath(name)
	return err
}

// environ returns the command's environment, in which extra overrides Env.
func (p *plan) environ(device string, extra ...string) []string {
	return (&exec.Cmd{Env: slices.Concat(p.Env, extra, []string{"SOFTROCE_DEVICE=" + device})}).Environ()
}

// guestsOwn matches the folders that a guest cannot work without, and that the
// host's must therefore not cover, even as the working folder.
var guestsOwn = regexp.MustCompile(`^/(dev|dev/pts|run)$|^/(proc|sys)(/|$)`)

// resolveShares replaces Shares with the real paths of all writable folders,
// leaving out those that another one covers.
func (p *plan) resolveShares() error {
	wanted := append([]string{p.Dir}, p.Shares...)
	for _, temp := range []string{"/tmp", os.TempDir(), os.Getenv("GOTMPDIR")} {
		if isFolder(temp) {
			wanted = append(wanted, temp)
		}
	}
	for i, folder := range wanted {
		if !isFolder(folder) {
			return fmt.Errorf("cannot share %q: it is not a folder", folder)
		}
		absolute, err := filepath.Abs(folder)
		if err != nil {
			return err
		}
		if wanted[i], err = filepath.EvalSymlinks(absolute); err != nil {
			return err
		}
		if guestsOwn.MatchString(wanted[i]) && slices.Contains(p.Shares, folder) {
			return fmt.Errorf("cannot share %q: a guest needs its own %s; share another folder", folder, wanted[i])
		}
	}
	wanted = slices.DeleteFunc(wanted, guestsOwn.MatchString)
	slices.Sort(wanted)
	p.Shares = nil
	for _, folder := range slices.Compact(wanted) {
		// "/" covers nothing, since the guest mounts its own /run and /dev/shm over it.
		covers := func(share string) bool { return strings.HasPrefix(folder, share+"/") }
		if !slices.ContainsFunc(p.Shares, covers) {
			p.Shares = append(p.Shares, folder)
		}
	}
	return nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

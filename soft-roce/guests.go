package softroce

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/soft-roce/internal/ether"
	"github.com/ibex-rdma/ibex/soft-roce/internal/guest"
)

// rootPort is the port in IBEX_ROOT. A fresh guest has every port free.
const rootPort = 7471

// startGuests boots the VMs side by side, and starts the command only when all
// are ready, so that no host finds another's network still down. After an
// error no VM is left, and none of their output has been passed on.
func (j *Job) startGuests(ctx context.Context, p *plan) (err error) {
	var machines []*machine
	defer func() {
		if err != nil {
			for _, m := range machines {
				m.release()
			}
		}
	}()
	files, err := prepareBoot(ctx, p)
	if err != nil {
		return err
	}
	defer files.initramfs.Close()
	cables, err := j.layWire(p)
	defer closeAll(cables)
	if err != nil {
		return err
	}
	specs, err := guestSpecs(p)
	if err != nil {
		return err
	}
	outputs := newOutputs(p.Stdout, p.Stderr, p.guests, p.Hosts > 0)
	for host, spec := range specs {
		m, err := bootMachine(ctx, p, files, spec, cables[host], outputs[host])
		if err != nil {
			return err
		}
		machines, j.processes = append(machines, m), append(j.processes, m)
	}
	for _, step := range []func(*machine) error{(*machine).configure, (*machine).awaitReady, (*machine).start} {
		for _, m := range machines {
			if err := step(m); err != nil {
				return err
			}
		}
	}
	return nil
}

// layWire starts the switch and returns each guest's end of its cable, which is
// nil for a lone guest. The caller closes them, even after an error.
func (j *Job) layWire(p *plan) ([]*os.File, error) {
	cables := make([]*os.File, p.guests)
	if p.guests == 1 {
		return cables, nil
	}
	var ports []ether.Port
	defer func() { j.wire = ether.New(ports) }()
	for host := range cables {
		ours, theirs, err := socketPair()
		if err != nil {
			return cables, err
		}
		cables[host] = theirs
		ports = append(ports, ether.Port{
			Cable: ours, MAC: guest.MAC(host), MTU: p.MTU[host], Loss: p.Loss[host], Delay: p.Delay[host],
		})
	}
	return cables, nil
}

func guestSpecs(p *plan) ([]*guest.Spec, error) {
	groups, err := os.Getgroups()
	if err != nil {
		return nil, err
	}
	user := syscall.Credential{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}
	for _, group := range groups {
		user.Groups = append(user.Groups, uint32(group))
	}
	key := rand.Text()
	specs := make([]*guest.Spec, p.guests)
	for host := range specs {
		var env []string
		// 9p cannot hold a Unix socket, which many programs put in their temporary folder.
		if !slices.ContainsFunc(p.Env, func(entry string) bool { return strings.HasPrefix(entry, "TMPDIR=") }) {
			env = append(env, "TMPDIR="+guest.TempDir)
		}
		if p.Hosts > 0 {
			env = append(env,
				"IBEX_RANK="+strconv.Itoa(host),
				"IBEX_SIZE="+strconv.Itoa(p.Hosts),
				"IBEX_ROOT="+netip.AddrPortFrom(guest.Addr(0), rootPort).String(),
				"IBEX_JOB_KEY="+key,
			)
		}
		specs[host] = &guest.Spec{
			Host: host, Hosts: p.guests, MTU: p.MTU[host], Shares: p.Shares,
			Path: p.path, Args: p.args, Env: p.environ(guest.Device, env...), Dir: p.Dir, User: user,
			Memlock: p.Memlock, Net: p.Net,
		}
	}
	return specs, nil
}

// socketPair returns a stream and its other end, for QEMU to inherit. Having no
// name, it can be reached by nobody else and leaves nothing behind.
func socketPair() (ours net.Conn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer file.Close()
	if ours, err = net.FileConn(file); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close() // harmless on nil
	}
}

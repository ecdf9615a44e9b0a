package adapter

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/qp/internal/memlock"
	"github.com/ibex-rdma/ibex/verbs"
)

// Host is the real [System].
type Host struct{}

func (Host) Devices() ([]string, error) { return verbs.Devices() }
func (Host) Memlock() *memlock.Budget   { return memlock.Process() }

func (Host) Open(name string) (Device, error) {
	d, err := verbs.Open(name)
	if err != nil {
		return nil, err
	}
	return device{d}, nil
}

func (Host) Far(device string) bool {
	list, err := os.ReadFile(filepath.Join("/sys/class/infiniband", device, "device/local_cpulist"))
	var mine unix.CPUSet
	return err == nil && unix.SchedGetaffinity(os.Getpid(), &mine) == nil && !overlaps(string(list), &mine)
}

// overlaps reports whether a list such as "0-15,32" names a CPU of the set.
func overlaps(list string, set *unix.CPUSet) bool {
	for span := range strings.SplitSeq(strings.TrimSpace(list), ",") {
		from, to, _ := strings.Cut(span, "-")
		first, err := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		for cpu := first; err == nil && cpu <= max(first, last); cpu++ {
			if set.IsSet(cpu) {
				return true
			}
		}
	}
	return false
}

func (Host) Netdev(name string) Netdev {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return Netdev{}
	}
	netdev := Netdev{Hardware: link.HardwareAddr}
	addrs, _ := link.Addrs() // without them, ports are paired less well
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			netdev.Prefixes = append(netdev.Prefixes, prefix)
		}
	}
	return netdev
}

type device struct{ *verbs.Device }

func (d device) AllocPD() (PD, error) {
	p, err := d.Device.AllocPD()
	if err != nil {
		return nil, err
	}
	return pd{p}, nil
}

func (d device) CreateCQ(size int) (CQ, error) {
	channel, err := d.CreateCompChannel()
	if err != nil {
		return nil, err
	}
	queue, err := d.Device.CreateCQ(verbs.CQConfig{Size: size, Channel: channel})
	if err != nil {
		return nil, errors.Join(err, channel.Close())
	}
	return &cq{queue, channel}, nil
}

type cq struct {
	*verbs.CQ
	channel *verbs.CompChannel
}

func (c *cq) FD() int      { return c.channel.FD() }
func (c *cq) Close() error { return c.channel.Close() }

func (c *cq) TakeEvent() (bool, error) {
	_, ok, err := c.channel.TryEvent()
	return ok, err
}

type pd struct{ *verbs.PD }

func (p pd) RegisterMemory(buf []byte, access verbs.Access) (MR, error) {
	mr, err := p.PD.RegisterMemory(buf, access)
	if err != nil {
		return nil, err
	}
	return mr, nil
}

func (p pd) CreateSRQ(size int) (SRQ, error) {
	srq, err := p.PD.CreateSRQ(verbs.SRQConfig{MaxWR: size})
	if err != nil {
		return nil, err
	}
	return srq, nil
}

func (p pd) CreateQP(completions CQ, receives SRQ, caps verbs.QPCaps) (QP, error) {
	srq, _ := receives.(*verbs.SRQ)
	qp, err := p.PD.CreateQP(verbs.QPConfig{Type: verbs.RC, SendCQ: completions.(*cq).CQ, SRQ: srq, Caps: caps})
	if err != nil {
		return nil, err
	}
	return qp, nil
}

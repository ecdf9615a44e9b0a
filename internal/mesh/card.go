package mesh

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/ibex-rdma/ibex/internal/mesh/channel"
)

// An incarnation names one process, so that no successor is taken for it.
type incarnation [16]byte

// A hostID names one network namespace of one running kernel, which is as far as
// an abstract Unix socket reaches.
type hostID [16]byte

// A card tells the other ranks how to reach a process.
type card struct {
	identity
	addrs []netip.Addr
}

type identity struct {
	Process incarnation
	Host    hostID
	Port    uint16 // of its TCP listener
}

const maxAddrs = 8

func (c *card) unixAddress() string { return fmt.Sprintf("@ibex-%x", c.Process) }

// marshalVia advertises via if that is known to work, and else all our addresses.
func (c *card) marshalVia(via netip.Addr) []byte {
	addrs := []netip.Addr{via}
	if !via.IsValid() {
		addrs = c.addrs[:min(len(c.addrs), maxAddrs)]
	}
	b, _ := binary.Append(nil, binary.BigEndian, c.identity)
	for _, a := range addrs {
		ip := a.As16()
		b = append(b, ip[:]...)
	}
	return b
}

func parseCard(b []byte) (c card, err error) {
	n, err := binary.Decode(b, binary.BigEndian, &c.identity)
	if rest := len(b) - n; err != nil || rest%net.IPv6len != 0 || rest > maxAddrs*net.IPv6len {
		return card{}, errors.New("malformed address card")
	}
	for ip := range slices.Chunk(b[n:], net.IPv6len) {
		c.addrs = append(c.addrs, netip.AddrFrom16([net.IPv6len]byte(ip)).Unmap())
	}
	return c, nil
}

// listen opens the job's listeners and fills in j.self.
func (j *Job) listen() (_ []net.Listener, err error) {
	rand.Read(j.self.Process[:])
	if j.self.Host, err = thisHost(); err != nil {
		return nil, fmt.Errorf("cannot identify this host (is /proc mounted?): %w", err)
	}
	listenOn := ":0"
	if j.place.Loopback.IsValid() {
		listenOn = netip.AddrPortFrom(j.place.Loopback, 0).String()
		j.self.addrs = []netip.Addr{j.place.Loopback}
	} else {
		if j.networks, err = localNetworks(); err != nil {
			return nil, err
		}
		for _, n := range j.networks {
			j.self.addrs = append(j.self.addrs, n.Addr())
		}
	}

	tcp, err := channel.ListenTCP(listenOn)
	if err != nil {
		return nil, err
	}
	j.self.Port = tcp.Addr().(*net.TCPAddr).AddrPort().Port()
	unix, err := net.Listen("unix", j.self.unixAddress())
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	return []net.Listener{tcp, unix}, nil
}

// thisHost is a variable so that tests can spread ranks over imagined hosts.
var thisHost = func() (hostID, error) {
	kernel, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return hostID{}, err
	}
	namespace, err := os.Readlink("/proc/self/ns/net")
	if err != nil && !errors.Is(err, os.ErrNotExist) { // a kernel may have no namespaces
		return hostID{}, err
	}
	sum := sha256.Sum256(append(kernel, namespace...))
	return hostID(sum[:]), nil
}

// HostNumber is the same non-negative number in all processes that share this
// host, whatever their jobs.
func HostNumber() (int, error) {
	id, err := thisHost()
	return int(binary.BigEndian.Uint64(id[:]) >> 1), err
}

// localNetworks lists our addresses that another host might reach.
func localNetworks() ([]netip.Prefix, error) {
	addrs, err := net.InterfaceAddrs()
	var networks []netip.Prefix
	for _, a := range addrs {
		if n, err := netip.ParsePrefix(a.String()); err == nil && n.Addr().IsGlobalUnicast() {
			networks = append(networks, n)
		}
	}
	return networks, err
}

// routes orders another host's addresses for dialling, those on our own networks
// first. One that we have too, as with a container bridge, would only reach us.
func routes(theirs []netip.Addr, ours []netip.Prefix) []netip.Addr {
	var near, far []netip.Addr
	for _, a := range theirs {
		switch {
		case slices.ContainsFunc(ours, func(n netip.Prefix) bool { return n.Addr() == a }):
		case slices.ContainsFunc(ours, func(n netip.Prefix) bool { return n.Contains(a) }):
			near = append(near, a)
		default:
			far = append(far, a)
		}
	}
	return append(near, far...)
}

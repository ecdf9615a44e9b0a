package guest

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

const (
	interfaceName = "eth0"
	outsideName   = "net0"
)

// setUpNetwork brings up loopback and eth0, and puts the rxe device on eth0.
func setUpNetwork(spec *Spec) error {
	if err := netlink.LinkSetUp(&netlink.Device{Name: "lo"}); err != nil {
		return fmt.Errorf("bring up lo: %w", err)
	}
	if spec.Net { // first, since in a lone guest the kernel has named this card eth0
		if err := setUpOutside(); err != nil {
			return fmt.Errorf("set up %s: %w", outsideName, err)
		}
	}
	if err := setUpInterface(spec); err != nil {
		return fmt.Errorf("set up %s: %w", interfaceName, err)
	}
	if err := netlink.RdmaLinkAdd(Device, "rxe", interfaceName); err != nil {
		return fmt.Errorf("add %s: %w", Device, err)
	}
	const port = "/sys/class/infiniband/" + Device + "/ports/1/"
	return await("an active port with an IPv4 GID at index 1", func() bool {
		gid, _ := netip.ParseAddr(attribute(port + "gids/1")) // invalid until filled in
		return gid.Unmap() == Addr(spec.Host) && attribute(port+"state") == "4: ACTIVE"
	})
}

// setUpOutside routes all other traffic through the card that QEMU translates for.
func setUpOutside() error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(links, func(l netlink.Link) bool { return slices.Equal(l.Attrs().HardwareAddr, OutsideMAC) })
	if i < 0 {
		return errors.New("its card is missing")
	}
	return errors.Join(
		netlink.LinkSetName(links[i], outsideName),
		netlink.AddrAdd(links[i], inSubnet(outsideAddr)),
		netlink.LinkSetUp(links[i]),
		netlink.RouteAdd(&netlink.Route{Gw: Gateway.AsSlice()}),
	)
}

func inSubnet(addr netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(24, 32)}}
}

func setUpInterface(spec *Spec) error {
	if spec.Hosts == 1 { // a lone guest has no wire
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.HardwareAddr = interfaceName, MAC(spec.Host)
		if err := netlink.LinkAdd(&netlink.Dummy{LinkAttrs: attrs}); err != nil {
			return err
		}
	}
	link, err := netlink.LinkByName(interfaceName)
	if err != nil {
		return err
	}
	address := inSubnet(Addr(spec.Host))
	err = errors.Join(netlink.LinkSetMTU(link, spec.MTU), netlink.AddrAdd(link, address), netlink.LinkSetUp(link))
	// Fixed neighbours: a lost ARP reply would fail a connection that loss should only slow.
	for host := range spec.Hosts {
		if host != spec.Host {
			err = errors.Join(err, netlink.NeighAdd(&netlink.Neigh{
				LinkIndex:    link.Attrs().Index,
				State:        netlink.NUD_PERMANENT,
				IP:           Addr(host).AsSlice(),
				HardwareAddr: MAC(host),
			}))
		}
	}
	return err
}

package guest

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
)

const interfaceName = "eth0"

// setUpNetwork brings up loopback and eth0, and puts the rxe device on eth0.
func setUpNetwork(spec *Spec) error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("bring up lo: %w", err)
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

func setUpInterface(spec *Spec) error {
	if spec.Hosts == 1 { // a lone guest has no network card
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
	address := &netlink.Addr{IPNet: &net.IPNet{IP: Addr(spec.Host).AsSlice(), Mask: net.CIDRMask(24, 32)}}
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

package doctor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/Mellanox/rdmamap"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/qp"
	"github.com/ibex-rdma/ibex/verbs"
)

const driverCure = "see dmesg for the driver's complaint"

// survey is what can be learnt of the RDMA devices without moving data.
type survey struct {
	settings config.Options
	findings []Finding
	usable   []string // ports, as IBEX_DEVICE names them
}

func (s *survey) add(f Finding) { s.findings = append(s.findings, f) }

func (s *survey) ok(check Check, subject, format string, args ...any) {
	s.add(Finding{OK, check, subject, fmt.Sprintf(format, args...), ""})
}

func surveyDevices(settings config.Options) *survey {
	s := &survey{settings: settings}
	// This comes first because it raises the soft memlock limit, as a session would.
	refusal := s.askLink(settings.Device)
	listed, err := verbs.Devices()
	if errors.Is(err, verbs.ErrUnavailable) {
		s.add(fault(Library, "", err, ""))
		return s
	}
	s.ok(Library, "", "libibverbs is loaded")

	name, port, _ := strings.Cut(settings.Device, ":")
	known := slices.Concat(listed, rdmamap.GetRdmaDeviceList())
	slices.Sort(known)
	known = slices.DeleteFunc(slices.Compact(known), func(other string) bool { return name != "" && !strings.EqualFold(other, name) })
	switch {
	case len(known) == 0 && err != nil:
		s.add(fault(Device, name, err, driverCure))
	case len(known) == 0:
		s.add(explainRefusal(Device, name, refusal))
	}
	for _, name := range known {
		if !s.checkNode(name) {
			continue
		}
		if !slices.Contains(listed, name) {
			s.add(Finding{Failure, Provider, name, "the kernel has the device, but libibverbs has no provider for it",
				"install the providers (on Debian: ibverbs-providers), or the vendor's own"})
			continue
		}
		s.ok(Provider, name, "libibverbs has a provider for it")
		s.checkDevice(name, port)
	}
	return s
}

// askLink returns why the rc link would refuse a device or port, or nil. A link
// that never connects needs no host and holds nothing to close.
func (s *survey) askLink(device string) error {
	o := s.settings
	_, err := qp.Open(nil, qp.Config{Device: device, Interface: o.Interface, GIDIndex: o.GIDIndex, PKey: o.PKey})
	return err
}

// explainRefusal takes apart the link's "[no usable RDMA port: NAME: ]cause: cure".
func explainRefusal(check Check, subject string, refusal error) Finding {
	text := fmt.Sprint(refusal)
	if rest, ok := strings.CutPrefix(text, "no usable RDMA port: "); ok {
		_, text, _ = strings.Cut(rest, ": ")
	}
	cause, cure, ok := strings.Cut(text, ": ")
	if !ok || cause == "verbs" {
		cause, cure = text, driverCure
	}
	return Finding{Failure, check, subject, cause, cure}
}

// checkNode asks the file system, since libibverbs hides a device whose node is
// missing, and reports a forbidden node as missing.
func (s *survey) checkNode(name string) (usable bool) {
	nodes := rdmamap.GetRdmaCharDevices(name)
	i := slices.IndexFunc(nodes, func(node string) bool { return strings.Contains(node, "uverbs") })
	if i < 0 {
		s.add(Finding{Failure, Access, name, "the kernel offers programs no interface to the device", "run modprobe ib_uverbs"})
		return false
	}
	node, err := os.OpenFile(nodes[i], os.O_RDWR, 0)
	switch {
	case err == nil:
		node.Close()
		s.ok(Access, name, "this user can open %s", nodes[i])
	case errors.Is(err, unix.EACCES):
		s.add(fault(Access, name, err, "give this user read and write access to it, as rdma-core's udev rules do"))
	default:
		s.add(fault(Access, name, err, "pass /dev/infiniband into the container as a device, such as with docker's --device"))
	}
	return err == nil
}

// checkDevice looks at one port, or at all if onlyPort is empty.
func (s *survey) checkDevice(name, onlyPort string) {
	device, err := verbs.Open(name)
	if err != nil {
		s.add(fault(Device, name, err, driverCure))
		return
	}
	defer device.Close()

	attr := device.Attr()
	kind := "firmware " + attr.Firmware
	if attr.Software {
		kind = "emulated by the processor"
	}
	s.ok(Device, name, "GUID %s, %s", attr.GUID, kind)
	s.checkMemlock(device)

	if number, err := strconv.ParseUint(onlyPort, 10, 8); err == nil {
		s.checkPort(device, verbs.PortNum(number))
		return
	}
	for i := range attr.Ports {
		s.checkPort(device, verbs.PortNum(i+1))
	}
}

// checkMemlock only warns: the link shrinks to fit, and a transfer shows whether it can.
func (s *survey) checkMemlock(device *verbs.Device) {
	name, limit := device.Name(), verbs.MemlockLimit()
	if limit == verbs.NoMemlockLimit {
		s.ok(Memlock, name, "unlimited")
		return
	}
	if limit >= uint64(s.settings.RegistrationCache) {
		s.ok(Memlock, name, "%d bytes, which holds the registration cache", limit)
		return
	}
	err := register(device, int(limit)+1)
	if err == nil {
		s.ok(Memlock, name, "the limit of %d bytes does not bind this user", limit)
		return
	}
	f := fault(Memlock, name, err, "raise the limit with ulimit -l")
	f.Status = Warning
	f.Detail = fmt.Sprintf("the limit is below the %d bytes of IBEX_REGISTRATION_CACHE, which slows large messages", s.settings.RegistrationCache)
	s.add(f)
}

// register pins size bytes for a moment.
func register(device *verbs.Device, size int) error {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	pd, err := device.AllocPD()
	if err == nil {
		_, err = pd.RegisterMemory(memory, verbs.AccessLocalWrite)
		err = errors.Join(err, pd.Close())
	}
	return errors.Join(err, unix.Munmap(memory))
}

func (s *survey) checkPort(device *verbs.Device, number verbs.PortNum) {
	name := fmt.Sprintf("%s:%d", device.Name(), number)
	if refusal := s.askLink(name); refusal != nil {
		s.add(explainRefusal(Port, name, refusal))
		return
	}
	port, portErr := device.Port(number)
	gids, gidErr := device.GIDs(number)
	if err := errors.Join(portErr, gidErr); err != nil {
		s.add(fault(Port, name, err, driverCure))
		return
	}
	s.ok(Port, name, "%s, %s", port.State, port.LinkLayer)
	s.add(judgeGIDs(name, gids))
	s.add(judgeMTU(name, port))
	s.usable = append(s.usable, name)
}

// judgeGIDs lists a table, best first, and warns if even the best cannot cross a router.
func judgeGIDs(port string, table []verbs.GIDEntry) Finding {
	var entries []string
	for _, e := range verbs.RankGIDs(table) {
		entries = append(entries, strings.TrimSpace(fmt.Sprintf("%d: %s %s %s", e.Index, e.Type, e.GID.Addr(), e.Netdev)))
	}
	f := Finding{OK, GID, port, strings.Join(entries, ", "), ""}
	switch best, _ := verbs.BestGID(table); {
	case best.Type == verbs.GIDTypeRoCEv1:
		f.Cure = "enable RoCE v2 on the adapter"
	case best.Type == verbs.GIDTypeRoCEv2 && best.GID.Addr().IsLinkLocalUnicast():
		f.Cure = "give the port's interface an IP address"
	default:
		return f
	}
	f.Status, f.Detail = Warning, "no GID can cross a router: "+f.Detail
	return f
}

func judgeMTU(name string, port verbs.PortAttr) Finding {
	if port.ActiveMTU >= port.MaxMTU {
		return Finding{OK, MTU, name, fmt.Sprintf("%s bytes", port.ActiveMTU), ""}
	}
	cure := "for more bandwidth, set an MTU of 9000 on the interface and on every switch"
	if port.LinkLayer == verbs.InfiniBand {
		cure = "for more bandwidth, raise the MTU in the subnet manager and on every switch"
	}
	return Finding{Warning, MTU, name, fmt.Sprintf("%s bytes, of a possible %s", port.ActiveMTU, port.MaxMTU), cure}
}

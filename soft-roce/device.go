package softroce

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
)

// PrivateInterface is the dummy interface that Up makes when it is given none.
// Its one address is reserved for documentation, and it leads nowhere.
const PrivateInterface = "softroce0"

const (
	privateAddress = "198.51.100.1/32"
	deviceClass    = "/sys/class/infiniband"
	// settleTime is how long a new device may take to get its port and GIDs up.
	settleTime = 5 * time.Second
)

// ErrNoDevice means that the host has no rxe device that works.
var ErrNoDevice = errors.New("this host has no working rxe device")

// A Device is one of the host's rxe devices.
type Device struct {
	Name      string
	Interface string
	// Fault says why a loopback transfer failed. It is nil if one succeeded.
	Fault error
}

// Status lists the host's rxe devices, and tries a transfer on each.
func Status(ctx context.Context) ([]Device, error) {
	devices, err := listDevices()
	for i := range devices {
		devices[i].Fault = prove(ctx, devices[i].Name)
	}
	return devices, err
}

// workingDevice returns the name of the first device that passes a transfer.
func workingDevice(ctx context.Context) (string, error) {
	devices, err := listDevices()
	if err != nil {
		return "", err
	}
	err = ErrNoDevice
	for _, device := range devices {
		fault := prove(ctx, device.Name)
		if fault == nil {
			return device.Name, nil
		}
		err = fmt.Errorf("%w; %s: %w", err, device.Name, fault)
	}
	return "", err
}

// Up adds an rxe device on the named network interface, or on PrivateInterface
// if the name is empty, and proves it with a transfer. A device that is there
// already is kept. If Up fails, it removes what it added. It needs CAP_NET_ADMIN,
// and the kernel loads its rdma_rxe module.
func Up(ctx context.Context, netdev string) (device Device, err error) {
	var undo []func() error
	defer func() {
		if err = explain(err); err != nil {
			for _, step := range slices.Backward(undo) {
				err = errors.Join(err, step())
			}
		}
	}()
	if netdev == "" {
		netdev = PrivateInterface
	}
	if netdev == PrivateInterface && !hasInterface(netdev) {
		undo = append(undo, removePrivateInterface)
		if err := addPrivateInterface(); err != nil {
			return Device{}, fmt.Errorf("add interface %s: %w", netdev, err)
		}
	}
	present, err := devicesOn(netdev)
	if err != nil {
		return Device{}, err
	}
	if len(present) > 0 {
		device = present[0]
	} else {
		if device, err = addDevice(netdev); err != nil {
			return Device{}, err
		}
		undo = append(undo, func() error { return netlink.RdmaLinkDel(device.Name) })
	}
	for deadline := time.Now().Add(settleTime); ; time.Sleep(20 * time.Millisecond) {
		err := prove(ctx, device.Name)
		if err == nil {
			return device, nil
		}
		if !errors.Is(err, errPortDown) || !isUp(netdev) || time.Now().After(deadline) || ctx.Err() != nil {
			return device, fmt.Errorf("%s on %s does not work: %w", device.Name, netdev, err)
		}
	}
}

// Down undoes Up with the same argument, and returns the devices it removed.
// Devices on other interfaces are left alone.
func Down(netdev string) ([]Device, error) {
	if netdev == "" {
		netdev = PrivateInterface
	}
	if netdev == PrivateInterface && !hasInterface(netdev) {
		return nil, nil
	}
	devices, err := devicesOn(netdev)
	if err != nil {
		return nil, err
	}
	for i, device := range devices {
		if err := netlink.RdmaLinkDel(device.Name); err != nil {
			return devices[:i], explain(fmt.Errorf("remove %s: %w", device.Name, err))
		}
	}
	if netdev == PrivateInterface {
		err = removePrivateInterface()
	}
	return devices, explain(err)
}

func explain(err error) error {
	if errors.Is(err, syscall.EPERM) {
		return fmt.Errorf("%w; this needs root, whereas softroce run does not", err)
	}
	return err
}

func addDevice(netdev string) (Device, error) {
	device := Device{Interface: netdev}
	for i := 0; device.Name == "" || isFolder(filepath.Join(deviceClass, device.Name)); i++ {
		device.Name = "rxe" + strconv.Itoa(i)
	}
	if err := netlink.RdmaLinkAdd(device.Name, "rxe", netdev); err != nil {
		if !isFolder("/sys/module/rdma_rxe") {
			err = fmt.Errorf("%w; the kernel's rdma_rxe module is not loaded: "+
				"try sudo modprobe rdma_rxe, or use softroce run, which needs no module", err)
		}
		return Device{}, fmt.Errorf("add an rxe device on %s: %w", netdev, err)
	}
	return device, nil
}

func listDevices() ([]Device, error) {
	entries, err := os.ReadDir(deviceClass)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var devices []Device
	for _, entry := range entries {
		attribute := func(name string) string {
			text, _ := os.ReadFile(filepath.Join(deviceClass, entry.Name(), name)) // other drivers lack some
			return strings.TrimSpace(string(text))
		}
		if attribute("node_desc") == "rxe" {
			devices = append(devices, Device{Name: entry.Name(), Interface: attribute("parent")})
		}
	}
	return devices, nil
}

func devicesOn(netdev string) ([]Device, error) {
	if !hasInterface(netdev) {
		return nil, fmt.Errorf("no network interface is named %q; ip link lists them", netdev)
	}
	devices, err := listDevices()
	return slices.DeleteFunc(devices, func(d Device) bool { return d.Interface != netdev }), err
}

func hasInterface(name string) bool {
	_, err := net.InterfaceByName(name)
	return err == nil
}

func isUp(name string) bool {
	card, err := net.InterfaceByName(name)
	return err == nil && card.Flags&net.FlagUp != 0
}

func privateLink() netlink.Link {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = PrivateInterface, DefaultMTU
	return &netlink.Dummy{LinkAttrs: attrs}
}

func addPrivateInterface() error {
	address, err := netlink.ParseAddr(privateAddress)
	if err != nil {
		return err
	}
	link := privateLink()
	if err := netlink.LinkAdd(link); err != nil {
		return err
	}
	return errors.Join(netlink.AddrAdd(link, address), netlink.LinkSetUp(link))
}

func removePrivateInterface() error {
	if !hasInterface(PrivateInterface) {
		return nil
	}
	if err := netlink.LinkDel(privateLink()); err != nil {
		return fmt.Errorf("remove interface %s: %w", PrivateInterface, err)
	}
	return nil
}

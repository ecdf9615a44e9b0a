package softroce

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/ibex-rdma/ibex/soft-roce/internal/guest"
	"github.com/ibex-rdma/ibex/soft-roce/internal/tool"
)

// A platform holds what differs between processor architectures.
type platform struct {
	qemu        tool.Tool
	machine     string
	emulatedCPU string
	kernelArgs  string
}

var thisPlatform = map[string]platform{
	"amd64": {
		qemu:    tool.Tool{Name: "qemu-system-x86_64", Package: "qemu-system-x86"},
		machine: "q35,sata=off,smbus=off,i8042=off",
		// erms and fsrm make the guest copy with rep movsb, which is emulated a byte at a time.
		// With pku each signal empties the emulator's TLB, and a busy Go program gets a hundred a second.
		emulatedCPU: "max,erms=off,fsrm=off,pku=off",
		// A busy host makes the kernel's checks of its timers fail, and spoils its
		// measure of the delay loop, for which a virtual machine can take any likely value.
		// noreplace-smp saves patching every lock out for one processor, and in again for the next.
		kernelArgs: "console=ttyS0 no_timer_check tsc=reliable lpj=10000000 noreplace-smp",
	},
	"arm64": {
		qemu:        tool.Tool{Name: "qemu-system-aarch64", Package: "qemu-system-arm"},
		machine:     "virt,gic-version=max",
		emulatedCPU: "max,pauth-impdef=on",
		kernelArgs:  "console=ttyAMA0",
	},
}[runtime.GOARCH]

// kernelArgs make any oops end QEMU at once, and skip work that only costs time
// in a throwaway guest. The kernel passes the last one to init's environment.
//
// The guest boots on one processor, and init starts the others last. A booting
// kernel patches its own code, by way of a breakpoint. QEMU 7.2 can go on running
// that breakpoint if another processor was translating it as it was removed, and
// the kernel then traps on it for ever, with nothing on the console.
const kernelArgs = "quiet oops=panic panic=-1 maxcpus=1 rdinit=" + guest.InitPath +
	" mitigations=off init_on_alloc=0 cryptomgr.notests nowatchdog audit=0 swiotlb=noforce rodata=off" +
	" LD_LIBRARY_PATH=" + librariesDir

// The descriptors that QEMU inherits, in the order of exec.Cmd.ExtraFiles.
const (
	initramfsFD = 3 + iota
	portFD
	cableFD
)

func qemuArgs(p *plan, image string, host int) []string {
	accel, cpu := "kvm", "host"
	if p.Accel == AccelTCG {
		accel, cpu = "tcg,thread=multi", thisPlatform.emulatedCPU
	}
	memory := fmt.Sprintf("%dM", p.Memory>>20)
	args := []string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
		"-machine", thisPlatform.machine + ",memory-backend=ram",
		"-accel", accel, "-cpu", cpu, "-smp", strconv.Itoa(p.CPUs),
		// Unreserved, a guest may have more memory than a small host, as long as it is not used.
		"-m", memory, "-object", "memory-backend-ram,id=ram,reserve=off,size=" + memory,
		"-kernel", image, "-initrd", fmt.Sprintf("/proc/self/fd/%d", initramfsFD),
		"-append", thisPlatform.kernelArgs + " " + kernelArgs,
		"-serial", "stdio",
		"-chardev", fmt.Sprintf("socket,id=port,fd=%d", portFD),
		"-device", "virtio-serial-pci,max_ports=2",
		"-device", "virtserialport,chardev=port,name=" + guest.PortName,
	}
	args = append(args, export(guest.RootTag, "/", "on")...)
	for i, share := range p.Shares {
		args = append(args, export(guest.ShareTag(i), share, "off")...)
	}
	if p.guests > 1 {
		args = append(args,
			"-netdev", fmt.Sprintf("socket,id=wire,fd=%d", cableFD),
			"-device", "virtio-net-pci,netdev=wire,romfile=,mac="+guest.MAC(host).String())
	}
	if p.Net {
		args = append(args,
			"-netdev", fmt.Sprintf("user,id=outside,ipv6=off,net=%s,host=%s,dns=%s", guest.OutsideNet, guest.Gateway, guest.NameServer),
			"-device", "virtio-net-pci,netdev=outside,romfile=,mac="+guest.OutsideMAC.String())
	}
	return args
}

// export offers a folder to the guest over 9p.
func export(tag, path, readonly string) []string {
	return []string{
		"-fsdev", fmt.Sprintf("local,id=%s,security_model=none,multidevs=remap,readonly=%s,path=%s",
			tag, readonly, strings.ReplaceAll(path, ",", ",,")),
		"-device", fmt.Sprintf("virtio-9p-pci,fsdev=%[1]s,mount_tag=%[1]s", tag),
	}
}

var virtualizationFlag = regexp.MustCompile(`(?m)^flags\s*:.* (vmx|svm)( |$)`)

// checkKVM says why KVM cannot run an ordinary guest, if it cannot.
func checkKVM() error {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	device.Close()
	if runtime.GOARCH != "amd64" {
		return nil
	}
	// Some clouds offer a /dev/kvm that is backed by software (PVM). QEMU accepts
	// it, and a stock kernel then hangs without a word.
	cpus, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return err
	}
	if !virtualizationFlag.Match(cpus) {
		return errors.New("/dev/kvm exists, but the processor offers neither VT-x nor AMD-V")
	}
	return nil
}

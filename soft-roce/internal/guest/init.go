package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Main takes over the process, and never returns, if the kernel started it as
// a guest's init. Otherwise it does nothing.
func Main() {
	if os.Getpid() != 1 || os.Args[0] != InitPath {
		return
	}
	conn, err := connect()
	if err == nil {
		if err = serve(conn); err != nil {
			err = conn.Send(Message{Kind: Failed, Data: []byte(err.Error())})
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "softroce init:", err)
		os.Exit(1) // the kernel panics, and the host shows the console
	}
	for {
		time.Sleep(time.Hour) // the host ends the VM once it has read everything
	}
}

func connect() (*Conn, error) {
	for _, m := range []mount{devMount, sysMount} {
		if err := m.under("/"); err != nil {
			return nil, err
		}
	}
	if err := loadModules(); err != nil {
		return nil, err
	}
	var path string
	if err := await("the serial port", func() bool { path = findPort(); return path != "" }); err != nil {
		return nil, err
	}
	// Not os.OpenFile: the port reports a hang-up to epoll until the host is connected.
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	conn := NewConn(os.NewFile(uintptr(fd), path))
	return conn, conn.Send(Message{Kind: Hello})
}

func serve(conn *Conn) error {
	configure, err := conn.Receive()
	if err != nil {
		return err
	}
	spec := configure.Spec
	if err := enterRoot(spec); err != nil {
		return err
	}
	if err := setUpNetwork(spec); err != nil {
		return err
	}
	if err := startProcessors(); err != nil {
		return err
	}
	if err := conn.Send(Message{Kind: Ready}); err != nil {
		return err
	}
	start, err := conn.Receive()
	if err != nil {
		return err
	}
	// The emulated clock chip counts whole seconds; file times need better.
	now := unix.NsecToTimeval(start.Time.UnixNano())
	if err := unix.Settimeofday(&now); err != nil {
		return fmt.Errorf("set the clock: %w", err)
	}
	return runCommand(conn, spec)
}

func loadModules() error {
	modules, err := os.ReadDir(ModulesDir)
	if err != nil {
		return err
	}
	for _, module := range modules {
		object, err := os.ReadFile(filepath.Join(ModulesDir, module.Name()))
		if err != nil {
			return err
		}
		if err := unix.InitModule(object, ""); err != nil {
			return fmt.Errorf("load module %s: %w", module.Name(), err)
		}
	}
	return nil
}

// startProcessors brings online those that the kernel was told to boot without.
func startProcessors() error {
	switches, _ := filepath.Glob("/sys/devices/system/cpu/cpu*/online") // the pattern is well formed
	for _, path := range switches {
		if err := os.WriteFile(path, []byte("1"), 0); err != nil {
			return fmt.Errorf("start a processor: %w", err)
		}
	}
	return nil
}

func findPort() string {
	const class = "/sys/class/virtio-ports"
	ports, _ := os.ReadDir(class) // the caller tries again
	for _, port := range ports {
		if attribute(filepath.Join(class, port.Name(), "name")) == PortName {
			return "/dev/" + port.Name()
		}
	}
	return ""
}

// attribute returns the text of a kernel file, or nothing if it is not there yet.
func attribute(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// await polls for something that the kernel sets up in the background.
func await(what string, ready func() bool) error {
	for deadline := time.Now().Add(time.Minute); !ready(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New(what + " did not appear")
		}
	}
	return nil
}

// Package rxetest gives a Go test a soft-RoCE device, and decides whether a
// missing prerequisite skips the test or fails it.
//
// Run the tests with a device by
//
//	go test -exec 'softroce run --' ./...
//
// or on the host's own adapter by setting IBEX_TEST_HARDWARE=1.
//
// The package imports only the standard library, so any test can use it.
package rxetest

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
)

// Device returns the name of an rxe device whose port is active. Without one
// it skips the test, or fails it when IBEX_TEST_RXE=required. Under softroce
// run, the device is the one that softroce chose.
//
// When [OnHardware], it returns the device that IBEX_DEVICE names, or else the
// first of any kind whose port 1 is active, and fails the test without one.
func Device(t testing.TB) string {
	t.Helper()
	class := os.DirFS("/sys/class/infiniband")
	if OnHardware(t) {
		name, err := findAdapter(class, os.Getenv("IBEX_DEVICE"))
		if err != nil {
			t.Fatalf("%v, and IBEX_TEST_HARDWARE=1", err)
		}
		return name
	}
	required := isSet(t, "IBEX_TEST_RXE", "required")
	name := findDevice(class, os.Getenv("SOFTROCE_DEVICE"))
	if name == "" {
		const cure = "run the test with: go test -exec 'softroce run --'"
		if required {
			t.Fatalf("no active rxe device, and IBEX_TEST_RXE=required; %s", cure)
		}
		t.Skipf("no active rxe device; %s", cure)
	}
	return name
}

// Missing ends a test that lacks a prerequisite, such as a tool or a header.
// It skips the test, or fails it when IBEX_TEST_STRICT=1. The text should name
// the cure: "ibv_rc_pingpong (apt-get install ibverbs-utils)".
func Missing(t testing.TB, what string) {
	t.Helper()
	if isSet(t, "IBEX_TEST_STRICT", "1") {
		t.Fatalf("missing %s, and IBEX_TEST_STRICT=1", what)
	}
	t.Skipf("missing %s", what)
}

// InVM reports whether this process runs in a softroce guest. Go code is 10 to
// 20 times slower there under emulation, so tests should scale themselves down.
func InVM() bool {
	_, err := os.Stat("/run/softroce")
	return err == nil
}

// OnHardware reports whether IBEX_TEST_HARDWARE=1 asks for the host's own
// adapter. A test that relies on rxe's ways should then skip.
func OnHardware(t testing.TB) bool {
	t.Helper()
	return isSet(t, "IBEX_TEST_HARDWARE", "1")
}

// isSet reads a switch whose value is on or a usual spelling of yes or no. Any
// other value fails the test, since a typo must not turn failures into skips.
func isSet(t testing.TB, name, on string) bool {
	t.Helper()
	value := os.Getenv(name)
	switch strings.ToLower(strings.TrimSpace(value)) {
	case on, "1", "true", "yes", "on":
		return true
	case "", "0", "false", "no", "off":
		return false
	}
	t.Fatalf("%s=%q is not understood; set it to %s or leave it unset", name, value, on)
	return false
}

// findDevice looks in sysfs for the named rxe device or, given no name, for any.
func findDevice(class fs.FS, want string) string {
	for _, name := range activeDevices(class) {
		if (want == "" || want == name) && attribute(class, name, "node_desc") == "rxe" {
			return name
		}
	}
	return ""
}

// findAdapter looks in sysfs for the device that a value of IBEX_DEVICE names or, if it is empty, for any.
func findAdapter(class fs.FS, setting string) (string, error) {
	want, port, _ := strings.Cut(strings.Trim(strings.TrimSpace(setting), `"'`), ":")
	want, port = strings.TrimSpace(want), strings.TrimSpace(port)
	if port != "" && strings.TrimLeft(port, "0") != "1" {
		return "", fmt.Errorf("IBEX_DEVICE=%s names port %s, but the tests use port 1", setting, port)
	}
	active := activeDevices(class)
	for _, name := range active {
		if want == "" || strings.EqualFold(want, name) {
			return name, nil
		}
	}
	return "", fmt.Errorf("IBEX_DEVICE=%q fits none of the devices whose port 1 is active, which are %q", setting, active)
}

func activeDevices(class fs.FS) (names []string) {
	devices, _ := fs.ReadDir(class, ".") // absent on a kernel without RDMA
	for _, device := range devices {
		if attribute(class, device.Name(), "ports/1/state") == "4: ACTIVE" {
			names = append(names, device.Name())
		}
	}
	return names
}

func attribute(class fs.FS, device, name string) string {
	text, _ := fs.ReadFile(class, path.Join(device, name)) // unreadable matches nothing
	return strings.TrimSpace(string(text))
}

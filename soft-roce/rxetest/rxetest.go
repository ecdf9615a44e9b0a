// Package rxetest gives a Go test a soft-RoCE device, and decides whether a
// missing prerequisite skips the test or fails it.
//
// Run the tests with a device by
//
//	go test -exec 'softroce run --' ./...
//
// The package imports only the standard library, so any test can use it.
package rxetest

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
)

// Device returns the name of an rxe device whose port is active. Without one
// it skips the test, or fails it when IBEX_TEST_RXE=required. Under softroce
// run, the device is the one that softroce chose.
func Device(t testing.TB) string {
	t.Helper()
	required := isSet(t, "IBEX_TEST_RXE", "required")
	name := findDevice(os.DirFS("/sys/class/infiniband"), os.Getenv("SOFTROCE_DEVICE"))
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

// findDevice looks in sysfs for the named device or, given no name, for any.
func findDevice(class fs.FS, want string) string {
	attribute := func(device, name string) string {
		text, _ := fs.ReadFile(class, path.Join(device, name)) // unreadable matches nothing
		return strings.TrimSpace(string(text))
	}
	devices, _ := fs.ReadDir(class, ".") // absent on a kernel without RDMA
	for _, device := range devices {
		name := device.Name()
		if (want == "" || want == name) &&
			attribute(name, "node_desc") == "rxe" && attribute(name, "ports/1/state") == "4: ACTIVE" {
			return name
		}
	}
	return ""
}

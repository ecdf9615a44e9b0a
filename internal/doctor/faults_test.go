//go:build !race

package doctor_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/doctor"
	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
)

const (
	root, nobody = 0, 65534
	node         = "/dev/infiniband/uverbs0"
)

// examineAs runs the doctor in a new process, since libibverbs reads some things only once.
func examineAs(t *testing.T, user uint32, memlock uint64) (r doctor.Report) {
	cmd := exec.CommandContext(t.Context(), self, "doctor", strconv.FormatUint(memlock, 10))
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	out, err := cmd.Output()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(out, &r))
	return r
}

// hide covers a folder with an empty one until the test ends.
func hide(t *testing.T, folder string) {
	require.NoError(t, unix.Mount("none", folder, "tmpfs", 0, ""))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(folder, 0)) })
}

// The faults are real, so they are made in a VM that nothing else uses.
func TestFaults(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can break its guest")
	}
	vmtest.Run(t, softroce.Options{MTU: []int{1500}}, func(int) {
		t.Setenv("IBEX_LINK", "rc")
		eth0, err := netlink.LinkByName("eth0")
		require.NoError(t, err)

		t.Run("small MTU, and a limit that does not bind root", func(t *testing.T) {
			r := examineAs(t, root, 16<<10)
			assert.True(t, r.Healthy)
			expect(t, r, doctor.Warning, doctor.MTU, "rxe0:1", "1024 bytes, of a possible 4096", "9000")
			expect(t, r, doctor.OK, doctor.Memlock, "rxe0", "does not bind", "")
		})
		t.Run("low memlock", func(t *testing.T) {
			r := examineAs(t, nobody, 1<<20)
			assert.True(t, r.Healthy, "%+v", r)
			expect(t, r, doctor.Warning, doctor.Memlock, "rxe0", "below", "1048576 bytes.*ulimit -l")
		})
		t.Run("too low memlock", func(t *testing.T) {
			r := examineAs(t, nobody, 16<<10)
			assert.False(t, r.Healthy)
			expect(t, r, doctor.Failure, doctor.Transfer, "rc rxe0:1", "memlock limit allows 16384.*ulimit -l", "")
		})
		t.Run("unreadable node", func(t *testing.T) {
			require.NoError(t, os.Chmod(node, 0o600))
			defer func() { assert.NoError(t, os.Chmod(node, 0o666)) }()
			r := examineAs(t, nobody, 8<<20)
			assert.False(t, r.Healthy)
			expect(t, r, doctor.Failure, doctor.Access, "rxe0", "permission denied", "read and write access")
		})
		t.Run("missing node", func(t *testing.T) {
			hide(t, "/dev/infiniband")
			expect(t, examineAs(t, root, 8<<20), doctor.Failure, doctor.Access, "rxe0", "no such file", "container")
		})
		t.Run("missing provider", func(t *testing.T) {
			hide(t, "/etc/libibverbs.d")
			expect(t, examineAs(t, root, 8<<20), doctor.Failure, doctor.Provider, "rxe0", "no provider", "ibverbs-providers")
		})
		t.Run("no IP address", func(t *testing.T) {
			addrs, err := netlink.AddrList(eth0, netlink.FAMILY_V4)
			require.NoError(t, err)
			require.NoError(t, netlink.AddrDel(eth0, &addrs[0]))
			require.Eventually(t, func() bool { // the kernel updates GIDs in the background
				_, err := os.ReadFile("/sys/class/infiniband/rxe0/ports/1/gid_attrs/types/1")
				return err != nil
			}, time.Minute, 10*time.Millisecond)
			expect(t, examine(t), doctor.Warning, doctor.GID, "rxe0:1", "router.*fe80::", "IP address")
		})
		t.Run("port down, although tcp works", func(t *testing.T) {
			require.NoError(t, netlink.LinkSetDown(eth0))
			r := examine(t, "IBEX_LINK=rc,tcp")
			assert.False(t, r.Healthy)
			expect(t, r, doctor.Failure, doctor.Port, "rxe0:1", "^the port is down$", "^check its cable")
			expect(t, r, doctor.OK, doctor.Transfer, "tcp", "intact", "")
		})
		t.Run("one port down, and another that works", func(t *testing.T) {
			_, err := softroce.Up(t.Context(), "")
			require.NoError(t, err)
			r := examine(t)
			assert.True(t, r.Healthy)
			expect(t, r, doctor.Warning, doctor.Port, "rxe0:1", "down", "cable")
			expect(t, r, doctor.OK, doctor.Transfer, "rc rxe1:1", "intact", "")
		})
	})
}

package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	ninePOptions = "trans=virtio,version=9p2000.L,msize=512000"
	stateDir     = "/run/softroce" // its presence is how rxetest.InVM knows
)

type mount struct {
	source, target, fstype, options string
	flags                           uintptr
}

var (
	devMount = mount{source: "dev", target: "/dev", fstype: "devtmpfs"}
	sysMount = mount{source: "sys", target: "/sys", fstype: "sysfs"}
)

func (m mount) under(root string) error {
	target := filepath.Join(root, m.target)
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(m.source, target, m.fstype, m.flags, m.options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
	}
	return nil
}

// mounts lists the guest's file systems, parents first.
func mounts(shares []string) []mount {
	list := []mount{
		{source: RootTag, target: "/", fstype: "9p", options: ninePOptions + ",cache=loose", flags: unix.MS_RDONLY},
		devMount,
		sysMount,
		{source: "proc", target: "/proc", fstype: "proc"},
		{source: "pts", target: "/dev/pts", fstype: "devpts", options: "ptmxmode=666"},
		{source: "shm", target: "/dev/shm", fstype: "tmpfs", options: "size=100%"},
		{source: "run", target: "/run", fstype: "tmpfs"},
		{source: "tmp", target: TempDir, fstype: "tmpfs", options: "size=100%"},
	}
	for i, share := range shares {
		// Cache only what mmap needs, so that the host and other guests see writes at once.
		list = append(list, mount{source: ShareTag(i), target: share, fstype: "9p", options: ninePOptions + ",cache=mmap"})
	}
	slices.SortStableFunc(list, func(a, b mount) int { return strings.Compare(a.target, b.target) })
	return list
}

// enterRoot leaves the initramfs for the host's file system.
func enterRoot(spec *Spec) error {
	const root = "/host"
	for _, m := range mounts(spec.Shares) {
		if err := m.under(root); err != nil {
			return err
		}
	}
	// The move makes it the true root; a mere chroot would forbid user namespaces.
	if err := errors.Join(unix.Chdir(root), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot(".")); err != nil {
		return fmt.Errorf("enter the host's file system: %w", err)
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
		os.MkdirAll(stateDir, 0o755),
		nameHosts(spec),
	)
}

// nameHosts lets the guests resolve their own and each other's names.
func nameHosts(spec *Spec) error {
	if err := unix.Sethostname([]byte(Hostname(spec.Host))); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	table := []byte("127.0.0.1 localhost\n::1 localhost\n")
	for host := range spec.Hosts {
		table = fmt.Appendf(table, "%s %s\n", Addr(host), Hostname(host))
	}
	if spec.Net {
		table = fmt.Appendf(table, "%s gateway\n", Gateway)
		if err := replace("/etc/resolv.conf", fmt.Appendf(nil, "nameserver %s\n", NameServer)); err != nil {
			return err
		}
	}
	return replace("/etc/hosts", table)
}

// replace shows the guest other text in one of the host's files, if there is such a file.
func replace(path string, text []byte) error {
	// Under systemd it may be a link into /run, which is the guest's own and empty.
	if target, err := os.Readlink(path); err == nil {
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		if strings.HasPrefix(target, "/run/") {
			return errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, text, 0o644))
		}
	}
	ours := filepath.Join(stateDir, filepath.Base(path))
	if err := os.WriteFile(ours, text, 0o644); err != nil {
		return err
	}
	if err := unix.Mount(ours, path, "", unix.MS_BIND, ""); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("replace %s: %w", path, err)
	}
	return nil
}

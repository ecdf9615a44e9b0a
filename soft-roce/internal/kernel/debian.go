package kernel

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"

	"github.com/ibex-rdma/ibex/soft-roce/internal/tool"
)

var (
	aptGet   = tool.Tool{Name: "apt-get", Package: "apt"}
	aptCache = tool.Tool{Name: "apt-cache", Package: "apt"}
	dpkgDeb  = tool.Tool{Name: "dpkg-deb", Package: "dpkg"}

	imageDependency = regexp.MustCompile(`Depends: (linux-image-\S+)`)
)

// noHooks stops an update of private lists from running the system's hooks.
const noHooks = `#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
`

// download puts the distribution's current kernel package in dir and returns
// its path. The cloud flavour is smaller but has neither rxe nor 9p.
//
// It fetches package lists of its own. That needs no root and changes nothing,
// and the system's lists often name a kernel that has left the archive.
func download(ctx context.Context, dir string) (string, error) {
	if err := os.MkdirAll(filepath.Join(dir, "lists", "partial"), 0o755); err != nil {
		return "", err
	}
	config := filepath.Join(dir, "apt.conf")
	if err := os.WriteFile(config, []byte(noHooks), 0o644); err != nil {
		return "", err
	}
	apt := func(t tool.Tool, args ...string) ([]byte, error) {
		private := []string{"-c", config, "-o", "Dir::State::Lists=" + dir + "/lists", "-o", "Dir::Cache=" + dir}
		return t.Output(ctx, dir, nil, append(private, args...)...)
	}
	if _, err := apt(aptGet, "update"); err != nil {
		return "", err
	}
	meta := "linux-image-" + runtime.GOARCH
	dependencies, err := apt(aptCache, "depends", meta)
	if err != nil {
		return "", err
	}
	match := imageDependency.FindSubmatch(dependencies)
	if match == nil {
		return "", fmt.Errorf("package %s depends on no kernel image", meta)
	}
	if _, err := apt(aptGet, "download", string(match[1])); err != nil {
		return "", err
	}
	return onlyMatch(dir, "*.deb")
}

// unpack extracts a kernel package into root and returns the path of its image.
func unpack(ctx context.Context, deb, root string) (string, error) {
	if _, err := dpkgDeb.Output(ctx, "", nil, "--extract", "--", deb, root); err != nil {
		return "", err
	}
	image, err := onlyMatch(root, "boot/vmlinuz-*")
	if err != nil {
		return "", fmt.Errorf("%s is not a kernel package: %w", deb, err)
	}
	return image, nil
}

func onlyMatch(dir, pattern string) (string, error) {
	names, err := fs.Glob(os.DirFS(dir), pattern)
	if err != nil {
		return "", err
	}
	if len(names) != 1 {
		return "", fmt.Errorf("%d files match %s", len(names), pattern)
	}
	return filepath.Join(dir, names[0]), nil
}

package kernel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/ibex-rdma/ibex/soft-roce/internal/tool"
)

var (
	aptGet   = tool.Tool{Name: "apt-get", Package: "apt"}
	aptCache = tool.Tool{Name: "apt-cache", Package: "apt"}
	dpkgDeb  = tool.Tool{Name: "dpkg-deb", Package: "dpkg"}

	dependency = regexp.MustCompile(`(?m)^ +Depends: (linux-\S+)`)

	// metaPackages depend on the current kernel of Debian and of Ubuntu. The
	// cloud flavours are smaller, but lack rxe or 9p.
	metaPackages = []string{"linux-image-" + runtime.GOARCH, "linux-image-generic"}
)

// aptConfig stops an update of private lists from running the system's hooks,
// and insists on packages whose checksums come from a list that apt trusts.
const aptConfig = `#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Get::AllowUnauthenticated "false";
`

// A privateApt is a folder in which apt keeps package lists of its own. That
// needs no root and changes nothing, and the system's lists often name a kernel
// that has left the archive.
type privateApt string

func (a privateApt) run(ctx context.Context, t tool.Tool, args ...string) ([]byte, error) {
	dir := string(a)
	private := []string{"-c", dir + "/apt.conf", "-o", "Dir::State::Lists=" + dir + "/lists", "-o", "Dir::Cache=" + dir}
	return t.Output(ctx, dir, nil, append(private, args...)...)
}

// download puts the packages of the distribution's current kernel in dir, and
// returns their paths.
func download(ctx context.Context, dir string) ([]string, error) {
	err := errors.Join(
		os.MkdirAll(filepath.Join(dir, "lists", "partial"), 0o755),
		os.WriteFile(filepath.Join(dir, "apt.conf"), []byte(aptConfig), 0o644),
	)
	if err != nil {
		return nil, err
	}
	apt := privateApt(dir)
	updated, err := apt.run(ctx, aptGet, "update")
	if err != nil {
		return nil, err
	}
	packages, err := apt.kernelPackages(ctx)
	if err != nil {
		// An update that reached no server still succeeds.
		return nil, fmt.Errorf("%w\napt-get update said:\n%s", err, bytes.TrimSpace(updated))
	}
	if _, err := apt.run(ctx, aptGet, append([]string{"download"}, packages...)...); err != nil {
		return nil, err
	}
	return matches(dir, "*.deb"), nil
}

// kernelPackages names the current image's package and its companions of the
// same version. Ubuntu has two: linux-modules, and linux-modules-extra with rxe.
func (a privateApt) kernelPackages(ctx context.Context) ([]string, error) {
	packages, err := a.dependencies(ctx, metaPackages...)
	if err != nil {
		return nil, err
	}
	for _, image := range packages {
		if version, ok := strings.CutPrefix(image, "linux-image-"); ok {
			more, err := a.dependencies(ctx, image)
			all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(packages, more))))
			return slices.DeleteFunc(all, func(name string) bool { return !strings.HasSuffix(name, version) }), err
		}
	}
	return nil, fmt.Errorf("none of %v depends on a kernel image", metaPackages)
}

// dependencies lists the linux-* packages that the named ones need. apt passes
// over a name that it does not know, as long as it knows one.
func (a privateApt) dependencies(ctx context.Context, packages ...string) ([]string, error) {
	text, err := a.run(ctx, aptCache, append([]string{"depends"}, packages...)...)
	var names []string
	for _, match := range dependency.FindAllSubmatch(text, -1) {
		names = append(names, string(match[1]))
	}
	return names, err
}

// unpack extracts a kernel's packages into root and returns the path of its image.
func unpack(ctx context.Context, root string, debs ...string) (string, error) {
	for _, deb := range debs {
		if _, err := dpkgDeb.Output(ctx, "", nil, "--extract", "--", deb, root); err != nil {
			return "", err
		}
	}
	images := matches(root, "boot/vmlinuz-*")
	if len(images) != 1 {
		return "", fmt.Errorf("%s is not a kernel package: it has %d files named boot/vmlinuz-*", strings.Join(debs, " with "), len(images))
	}
	return images[0], nil
}

// matches is filepath.Glob for a folder whose own name is no pattern.
func matches(dir, pattern string) []string {
	paths, _ := fs.Glob(os.DirFS(dir), pattern) // fails only for a malformed pattern
	for i, name := range paths {
		paths[i] = filepath.Join(dir, name)
	}
	return paths
}

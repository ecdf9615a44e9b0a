// Package kernel provides the guest's kernel: it fetches or unpacks one, picks
// out the modules that a guest needs, and keeps the result in a shared cache.
package kernel

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Kernel is the path of a complete cache entry, which never changes.
type Kernel string

// Image is the path of the file that QEMU boots.
func (k Kernel) Image() string { return filepath.Join(string(k), "image") }

// Modules is the path of a folder of uncompressed modules, whose names sort in
// the order in which they must be loaded.
func (k Kernel) Modules() string { return filepath.Join(string(k), "modules") }

// Get returns the kernel for source from the cache, filling the cache first if
// need be. The source is a Debian kernel package, an image
// ROOT/boot/vmlinuz-VERSION whose modules are under ROOT, or empty for the
// distribution's current kernel. Processes may share a cache: one does the
// work, having called onMiss, while the others wait. An entry that does not
// match its checksums is made afresh.
func Get(ctx context.Context, cache, source string, onMiss func()) (Kernel, error) {
	name, err := entryName(source)
	if err != nil {
		return "", err
	}
	entry, err := filepath.Abs(filepath.Join(cache, name))
	if err != nil {
		return "", err
	}
	if Kernel(entry).intact() {
		return Kernel(entry), nil
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", fmt.Errorf("%w; set SOFTROCE_CACHE to a writable folder", err)
	}
	held, err := lock(ctx, entry+".lock")
	if err != nil {
		return "", err
	}
	defer held.Close()
	if Kernel(entry).intact() {
		return Kernel(entry), nil
	}
	onMiss()

	// The name is fixed so that the next run clears up after a killed one.
	scratch := entry + ".partial"
	if err := errors.Join(os.RemoveAll(scratch), os.RemoveAll(entry)); err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	built := Kernel(filepath.Join(scratch, "entry"))
	if err := build(ctx, built, source, scratch); err != nil {
		return "", err
	}
	return Kernel(entry), os.Rename(string(built), entry)
}

// entryName changes whenever the entry's contents would have to.
func entryName(source string) (string, error) {
	identity := fmt.Sprint(guestModules, sumsFile)
	if source != "" {
		path, err := filepath.Abs(source)
		if err != nil {
			return "", err
		}
		info, err := os.Stat(path)
		if err != nil {
			return "", err
		}
		identity += fmt.Sprint(path, info.Size(), info.ModTime().UnixNano())
	}
	sum := sha256.Sum256([]byte(identity))
	return fmt.Sprintf("kernel-%s-%x", runtime.GOARCH, sum[:6]), nil
}

func build(ctx context.Context, k Kernel, source, scratch string) error {
	if err := os.MkdirAll(k.Modules(), 0o755); err != nil {
		return err
	}
	source, err := obtainImage(ctx, source, scratch)
	if err != nil {
		return err
	}
	tree, err := moduleTree(source)
	if err != nil {
		return err
	}
	if err := copyModules(ctx, tree, k.Modules(), guestModules); err != nil {
		return err
	}
	image, err := bootImage(ctx, source)
	if err != nil {
		return err
	}
	if err := os.WriteFile(k.Image(), image, 0o644); err != nil {
		return err
	}
	return k.seal()
}

// obtainImage turns any source into an image that has its modules beside it.
func obtainImage(ctx context.Context, source, scratch string) (string, error) {
	root := filepath.Join(scratch, "root")
	switch {
	case source == "":
		debs, err := download(ctx, scratch)
		if err != nil {
			return "", fmt.Errorf("download a kernel (away from Debian and Ubuntu, name one with --kernel): %w", err)
		}
		return unpack(ctx, root, debs...)
	case strings.HasSuffix(source, ".deb"):
		return unpack(ctx, root, source)
	}
	return source, nil
}

// lock takes an exclusive lock, which lasts until the file is closed.
func lock(ctx context.Context, path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			select {
			case <-time.After(100 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

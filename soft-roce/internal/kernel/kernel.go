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
// work, having called onMiss, while the others wait.
func Get(ctx context.Context, cache, source string, onMiss func()) (Kernel, error) {
	name, err := entryName(source)
	if err != nil {
		return "", err
	}
	entry, err := filepath.Abs(filepath.Join(cache, name))
	if err != nil {
		return "", err
	}
	if exists(entry) {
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
	if exists(entry) {
		return Kernel(entry), nil
	}
	onMiss()

	// The name is fixed so that the next run clears up after a killed one.
	scratch := entry + ".partial"
	if err := os.RemoveAll(scratch); err != nil {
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
	identity := fmt.Sprint(guestModules)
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
	var err error
	if source == "" {
		if source, err = download(ctx, scratch); err != nil {
			return fmt.Errorf("download Debian's kernel (elsewhere, name one with --kernel): %w", err)
		}
	}
	if strings.HasSuffix(source, ".deb") {
		if source, err = unpack(ctx, source, filepath.Join(scratch, "root")); err != nil {
			return err
		}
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
	return os.WriteFile(k.Image(), image, 0o644)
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

package softroce

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ibex-rdma/ibex/soft-roce/internal/kernel"
)

// bootFiles are what all of a job's guests boot from.
type bootFiles struct {
	qemu      string
	kernel    kernel.Kernel
	initramfs *os.File
}

// Fetch checks that QEMU is installed, puts the kernel that opts name in the
// cache as a first run would, and returns the folder that holds it. The cache is
// the folder in SOFTROCE_CACHE, or else "softroce" in the user's cache folder.
func Fetch(ctx context.Context, opts Options) (string, error) {
	files, err := fetch(ctx, opts)
	return string(files.kernel), err
}

func fetch(ctx context.Context, opts Options) (files bootFiles, err error) {
	if files.qemu, err = thisPlatform.qemu.Path(); err != nil {
		return files, err
	}
	cache, err := cacheDir()
	if err != nil {
		return files, err
	}
	files.kernel, err = kernel.Get(ctx, cache, opts.Kernel, func() {
		opts.logger().Info("preparing the guest's kernel, this once", "cache", cache)
	})
	if err != nil {
		return files, fmt.Errorf("prepare the guest's kernel: %w", err)
	}
	return files, nil
}

// prepareBoot also settles the plan's accelerator. The caller closes the initramfs.
func prepareBoot(ctx context.Context, p *plan) (bootFiles, error) {
	files, err := fetch(ctx, p.Options)
	if err != nil {
		return files, err
	}
	if files.initramfs, err = newInitramfs(ctx, files.kernel); err != nil {
		return files, fmt.Errorf("build the guest's initramfs: %w", err)
	}
	if p.Accel == AccelAuto {
		p.Accel = AccelKVM
		if err := checkKVM(); err != nil {
			p.Accel = AccelTCG
			p.Log.Debug("emulating the guest", "reason", err)
		}
	}
	return files, nil
}

func cacheDir() (string, error) {
	if dir := os.Getenv("SOFTROCE_CACHE"); dir != "" {
		return dir, nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w; set SOFTROCE_CACHE to a writable folder", err)
	}
	return filepath.Join(dir, "softroce"), nil
}

package kernel

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fakeKernel lays out an image whose only loadable module is rdma_rxe, and in
// which the other required ones are built in, except for the one to omit.
func fakeKernel(t *testing.T, omit string) string {
	root := t.TempDir()
	writeFiles(t, root, map[string]string{
		"boot/vmlinuz-1.0":                       "the image",
		"usr/lib/modules/1.0/modules.builtin":    builtinModules(omit),
		"usr/lib/modules/1.0/kernel/rdma_rxe.ko": "the module",
		"usr/lib/modules/1.0/kernel/unused.ko":   "another",
	})
	return filepath.Join(root, "boot/vmlinuz-1.0")
}

func builtinModules(omit string) string {
	var builtin []string
	for _, m := range guestModules {
		if !m.optional && m.name != "rdma_rxe" && m.name != omit {
			builtin = append(builtin, "kernel/"+strings.ReplaceAll(m.name, "_", "-")+".ko")
		}
	}
	return strings.Join(builtin, "\n")
}

func writeFiles(t *testing.T, root string, files map[string]string) {
	for name, text := range files {
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

func TestADamagedEntryIsMadeAfresh(t *testing.T) {
	cache, source := t.TempDir(), fakeKernel(t, "")
	k, err := Get(t.Context(), cache, source, func() {})
	require.NoError(t, err)
	module := k.Modules() + "/001-rdma_rxe.ko"
	for name, damage := range map[string]func() error{
		"changed file": func() error { return os.WriteFile(module, []byte("the modulo"), 0o644) },
		"lost file":    func() error { return os.Remove(module) },
		"lost sums":    func() error { return os.Remove(filepath.Join(string(k), sumsFile)) },
	} {
		require.NoError(t, damage())
		missed := false
		_, err := Get(t.Context(), cache, source, func() { missed = true })
		require.NoError(t, err)
		text, _ := os.ReadFile(module)
		assert.Equal(t, "the module", string(text), name)
		assert.True(t, missed, name)
	}
}

func TestParallelRunsFillTheCacheOnce(t *testing.T) {
	cache, source := t.TempDir(), fakeKernel(t, "")
	var misses atomic.Int32
	var runs sync.WaitGroup
	for range 8 {
		runs.Go(func() {
			k, err := Get(t.Context(), cache, source, func() { misses.Add(1) })
			assert.NoError(t, err)
			image, _ := os.ReadFile(k.Image())
			assert.Equal(t, "the image", string(image))
			modules, _ := filepath.Glob(k.Modules() + "/*")
			assert.Equal(t, []string{k.Modules() + "/001-rdma_rxe.ko"}, modules)
		})
	}
	runs.Wait()
	assert.EqualValues(t, 1, misses.Load())
}

func TestAChangedImageIsNotServedFromTheCache(t *testing.T) {
	cache, source := t.TempDir(), fakeKernel(t, "")
	for _, text := range []string{"old", "rebuilt"} {
		require.NoError(t, os.WriteFile(source, []byte(text), 0o644))
		k, err := Get(t.Context(), cache, source, func() {})
		require.NoError(t, err)
		image, _ := os.ReadFile(k.Image())
		assert.Equal(t, text, string(image))
	}
}

func TestAMissingModuleIsNamedAndNothingIsCached(t *testing.T) {
	cache, source := t.TempDir(), fakeKernel(t, "9p")
	for range 2 {
		_, err := Get(t.Context(), cache, source, func() {})
		require.ErrorContains(t, err, "has no module 9p")
	}
}

func TestWaitingForTheLockCanBeCancelled(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	held, err := lock(t.Context(), path)
	require.NoError(t, err)
	defer held.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = lock(ctx, path)
	require.ErrorIs(t, err, context.Canceled)
}

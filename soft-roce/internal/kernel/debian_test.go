package kernel

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// useUbuntuLikeArchive makes apt see only a folder of packages that are named
// and divided as Ubuntu's kernel is, and returns that folder.
func useUbuntuLikeArchive(t *testing.T) string {
	if _, err := aptGet.Path(); err != nil {
		rxetest.Missing(t, err.Error())
	}
	const version = "6.8.0-1-generic"
	archive, index := t.TempDir(), ""
	add := func(name, depends string, files map[string]string) {
		control := fmt.Sprintf("Package: %s\nVersion: 1\nArchitecture: all\nDepends: %s\nDescription: test\n", name, depends)
		files["DEBIAN/control"] = control
		root, deb := t.TempDir(), filepath.Join(archive, name+".deb")
		writeFiles(t, root, files)
		_, err := dpkgDeb.Output(t.Context(), "", nil, "--build", "--nocheck", "-Znone", root, deb)
		require.NoError(t, err)
		data, err := os.ReadFile(deb)
		require.NoError(t, err)
		index += fmt.Sprintf("%sFilename: ./%s.deb\nSize: %d\nSHA256: %x\n\n", control, name, len(data), sha256.Sum256(data))
	}
	add("linux-image-generic", "linux-image-"+version+", linux-modules-extra-"+version+", linux-firmware", map[string]string{})
	add("linux-firmware", "kmod", map[string]string{"boot/vmlinuz-unwanted": ""})
	add("linux-image-"+version, "kmod, linux-modules-"+version, map[string]string{"boot/vmlinuz-" + version: "the image"})
	add("linux-modules-"+version, "kmod", map[string]string{"lib/modules/" + version + "/modules.builtin": builtinModules("")})
	add("linux-modules-extra-"+version, "kmod", map[string]string{"lib/modules/" + version + "/rdma_rxe.ko": "the module"})
	writeFiles(t, archive, map[string]string{
		"Packages":         index,
		"status":           "",
		"etc/sources.list": "deb [trusted=yes] copy:" + archive + " ./\n",
		"apt.conf": fmt.Sprintf(`Dir::Etc "%[1]s/etc"; Dir::State::status "%[1]s/status";
			APT::Architecture "%s"; APT::Sandbox::User "root";`, archive, runtime.GOARCH),
	})
	t.Setenv("APT_CONFIG", filepath.Join(archive, "apt.conf"))
	return archive
}

func TestAKernelInSeveralPackagesIsPutTogether(t *testing.T) {
	useUbuntuLikeArchive(t)
	k, err := Get(t.Context(), t.TempDir(), "", func() {})
	require.NoError(t, err)
	sums, err := os.ReadFile(filepath.Join(string(k), sumsFile))
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf("%x  image\n%x  modules/001-rdma_rxe.ko\n",
		sha256.Sum256([]byte("the image")), sha256.Sum256([]byte("the module"))), string(sums))
}

func TestADamagedDownloadIsRefused(t *testing.T) {
	deb := matches(useUbuntuLikeArchive(t), "linux-modules-extra-*")[0]
	data, err := os.ReadFile(deb)
	require.NoError(t, err)
	data[len(data)-1]++
	require.NoError(t, os.WriteFile(deb, data, 0o644))
	_, err = Get(t.Context(), t.TempDir(), "", func() {})
	assert.ErrorContains(t, err, "Hash Sum mismatch")
}

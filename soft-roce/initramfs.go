package softroce

import (
	"bufio"
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/soft-roce/internal/guest"
	"github.com/ibex-rdma/ibex/soft-roce/internal/kernel"
	"github.com/ibex-rdma/ibex/soft-roce/internal/tool"
)

const librariesDir = "/libraries"

// newInitramfs returns an archive, in memory, of this very program, the shared
// libraries that it needs to start, and the kernel's modules.
func newInitramfs(ctx context.Context, k kernel.Kernel) (*os.File, error) {
	// Not os.Executable: the file at that path may have been replaced by now.
	self := fmt.Sprintf("/proc/%d/exe", os.Getpid())
	files, err := loaderFiles(ctx, self)
	if err != nil {
		return nil, err
	}
	files[guest.InitPath] = self
	modules, err := os.ReadDir(k.Modules())
	if err != nil {
		return nil, err
	}
	for _, module := range modules {
		files[filepath.Join(guest.ModulesDir, module.Name())] = filepath.Join(k.Modules(), module.Name())
	}

	fd, err := unix.MemfdCreate("initramfs", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	archive := os.NewFile(uintptr(fd), "initramfs")
	if err := writeArchive(archive, files); err != nil {
		archive.Close()
		return nil, err
	}
	return archive, nil
}

var loadedLibrary = regexp.MustCompile(`(?m)^\s*(\S+) => (/.*) \(0x[0-9a-f]+\)$`)

// loaderFiles maps paths in the initramfs to the program's dynamic loader and
// libraries on the host. A static program has none.
func loaderFiles(ctx context.Context, program string) (map[string]string, error) {
	object, err := elf.Open(program)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	files := map[string]string{}
	section := object.Section(".interp")
	if section == nil {
		return files, nil
	}
	name, err := section.Data()
	if err != nil {
		return nil, err
	}
	loader := string(bytes.TrimRight(name, "\x00"))
	files[loader] = loader
	list, err := tool.Tool{Name: loader, Package: "libc6"}.Output(ctx, "", nil, "--list", program)
	if err != nil {
		return nil, err
	}
	for _, match := range loadedLibrary.FindAllStringSubmatch(string(list), -1) {
		files[filepath.Join(librariesDir, match[1])] = match[2]
	}
	return files, nil
}

// writeArchive writes files, given as archive path to host path, in the "newc"
// cpio format that the kernel unpacks.
func writeArchive(w io.Writer, files map[string]string) error {
	out := bufio.NewWriter(w) // keeps the first error for Flush
	var padding [3]byte
	entry := func(name string, mode int, data []byte) {
		// Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
		n, _ := fmt.Fprintf(out, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00",
			0, mode, 0, 1, 0, len(data), 0, len(name)+1, 0, name)
		_, _ = out.Write(padding[:-n&3])
		_, _ = out.Write(data)
		_, _ = out.Write(padding[:-len(data)&3])
	}
	entries := maps.Clone(files)
	for name := range files {
		for dir := filepath.Dir(name); dir != "/"; dir = filepath.Dir(dir) {
			entries[dir] = ""
		}
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if entries[name] == "" {
			entry(name[1:], unix.S_IFDIR|0o755, nil)
			continue
		}
		data, err := os.ReadFile(entries[name])
		if err != nil {
			return err
		}
		entry(name[1:], unix.S_IFREG|0o755, data)
	}
	entry("TRAILER!!!", 0, nil)
	return out.Flush()
}

package kernel

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

type module struct {
	name     string
	optional bool
}

var guestModules = []module{
	{name: "virtio_pci"},
	{name: "virtio_console"},
	{name: "virtio_net"},
	{name: "9pnet_virtio"},
	{name: "9p"},
	{name: "dummy"},
	// Older rxe asks for this at run time, so no dependency list names it.
	{name: "crc32_generic", optional: true},
	{name: "rdma_rxe"},
	{name: "rdma_ucm"},
}

// moduleTree finds the modules that belong to the image ROOT/boot/vmlinuz-VERSION.
func moduleTree(image string) (string, error) {
	image, err := filepath.EvalSymlinks(image)
	if err != nil {
		return "", err
	}
	version, ok := strings.CutPrefix(filepath.Base(image), "vmlinuz-")
	if !ok {
		return "", fmt.Errorf("%s is neither a .deb nor an image named boot/vmlinuz-VERSION", image)
	}
	root := filepath.Join(filepath.Dir(image), "..")
	for _, lib := range []string{"lib", "usr/lib"} {
		if tree := filepath.Join(root, lib, "modules", version); exists(tree) {
			return tree, nil
		}
	}
	return "", fmt.Errorf("%s has no modules in %s", image, filepath.Join(root, "lib/modules", version))
}

// copyModules writes the wanted modules and all that they depend on to dst,
// numbered in loading order. It reads dependencies from the modules themselves,
// because a package that was never installed has no modules.dep.
func copyModules(ctx context.Context, tree, dst string, wanted []module) error {
	paths, settled, err := indexModules(tree)
	if err != nil {
		return err
	}
	copied := 0
	var add func(m module) error
	add = func(m module) error {
		path, found := paths[m.name]
		if settled[m.name] || m.optional && !found {
			return nil
		}
		if !found {
			return fmt.Errorf("kernel %s has no module %s; use a generic kernel (on Ubuntu, with its linux-modules-extra package)",
				filepath.Base(tree), m.name)
		}
		settled[m.name] = true
		object, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if object, err = decompress(ctx, object); err != nil {
			return err
		}
		for _, name := range dependencies(object) {
			if err := add(module{name: name}); err != nil {
				return err
			}
		}
		copied++
		return os.WriteFile(filepath.Join(dst, fmt.Sprintf("%03d-%s.ko", copied, m.name)), object, 0o644)
	}
	for _, m := range wanted {
		if err := add(m); err != nil {
			return err
		}
	}
	return nil
}

// indexModules returns the path of each loadable module, and the built-in ones.
func indexModules(tree string) (paths map[string]string, builtin map[string]bool, err error) {
	list, err := os.ReadFile(filepath.Join(tree, "modules.builtin"))
	if err != nil {
		return nil, nil, err
	}
	paths, builtin = map[string]string{}, map[string]bool{}
	for path := range strings.FieldsSeq(string(list)) {
		builtin[moduleName(path)] = true
	}
	err = filepath.WalkDir(tree, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.Contains(entry.Name(), ".ko") {
			paths[moduleName(path)] = path
		}
		return err
	})
	return paths, builtin, err
}

func dependencies(object []byte) []string {
	var names []string
	for field := range strings.SplitSeq(string(elfSection(object, ".modinfo")), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			for name := range strings.SplitSeq(list, ",") {
				names = append(names, moduleName(name))
			}
		}
	}
	return names
}

func moduleName(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

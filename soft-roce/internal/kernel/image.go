package kernel

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"os"

	"github.com/ibex-rdma/ibex/soft-roce/internal/tool"
)

// Offsets in the header of an x86 bzImage.
const (
	setupSectorsAt  = 0x1f1
	headerMagicAt   = 0x202
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	sectorSize      = 512
)

// pvhNote is the type and owner of the ELF note that gives a kernel's PVH entry.
const pvhNote = "\x12\x00\x00\x00Xen\x00"

var decompressors = map[string]tool.Tool{
	"\xfd7zXZ\x00":     {Name: "xz", Package: "xz-utils"},
	"\x28\xb5\x2f\xfd": {Name: "zstd", Package: "zstd"},
	"\x1f\x8b":         {Name: "gzip", Package: "gzip"},
}

// bootImage returns the form of the image at path that boots fastest. An
// emulated kernel spends seconds decompressing itself, so that is done here,
// once, if QEMU can enter the result directly.
func bootImage(ctx context.Context, path string) ([]byte, error) {
	image, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	vmlinux, err := decompress(ctx, payload(image))
	if err != nil {
		return nil, err
	}
	if bytes.Contains(elfSection(vmlinux, ".notes"), []byte(pvhNote)) {
		return vmlinux, nil
	}
	return image, nil
}

// payload returns the compressed kernel in a bzImage, or nil for another format.
func payload(image []byte) []byte {
	if len(image) < payloadLengthAt+4 || !bytes.HasPrefix(image[headerMagicAt:], []byte("HdrS")) {
		return nil
	}
	start := (int(image[setupSectorsAt])+1)*sectorSize + int(binary.LittleEndian.Uint32(image[payloadOffsetAt:]))
	end := start + int(binary.LittleEndian.Uint32(image[payloadLengthAt:]))
	if end > len(image) || end-start < 4 {
		return nil
	}
	if bytes.HasPrefix(image[start:], []byte("\x1f\x8b")) {
		return image[start:end]
	}
	return image[start : end-4] // the build appends the size, which only gzip expects
}

// decompress expands data, and returns data in no known format as it is.
func decompress(ctx context.Context, data []byte) ([]byte, error) {
	for magic, program := range decompressors {
		if bytes.HasPrefix(data, []byte(magic)) {
			return program.Output(ctx, "", data, "-dc")
		}
	}
	return data, nil
}

// elfSection returns the named section, or nil if object has none or is not ELF.
func elfSection(object []byte, name string) []byte {
	file, err := elf.NewFile(bytes.NewReader(object))
	if err != nil || file.Section(name) == nil {
		return nil
	}
	data, _ := file.Section(name).Data() // a damaged section counts as absent
	return data
}

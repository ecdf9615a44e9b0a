package kernel

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// sumsFile lists an entry's files in the format of sha256sum.
const sumsFile = "SHA256SUMS"

// seal records the checksums of a finished entry.
func (k Kernel) seal() error {
	sums, err := k.checksums()
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(string(k), sumsFile), sums, 0o644)
}

// intact reports whether the entry is there and as it was sealed. A CI service
// can restore a cache in part, and a guest booted from that fails obscurely.
func (k Kernel) intact() bool {
	want, err := os.ReadFile(filepath.Join(string(k), sumsFile))
	if err != nil {
		return false
	}
	got, err := k.checksums()
	return err == nil && bytes.Equal(got, want)
}

func (k Kernel) checksums() ([]byte, error) {
	var sums []byte
	entry := os.DirFS(string(k))
	err := fs.WalkDir(entry, ".", func(path string, info fs.DirEntry, err error) error {
		if err != nil || info.IsDir() || path == sumsFile {
			return err
		}
		file, err := entry.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		hash := sha256.New()
		_, err = io.Copy(hash, file)
		sums = fmt.Appendf(sums, "%x  %s\n", hash.Sum(nil), path)
		return err
	})
	return sums, err
}

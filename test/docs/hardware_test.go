package docs

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A test that was renamed would otherwise begin to run on real hosts.
func TestHardwareExclusionsNameRealTests(t *testing.T) {
	table, err := fs.ReadFile(repository, ".ci/not-on-hardware")
	require.NoError(t, err)
	for row := range strings.Lines(string(table)) {
		fields := strings.Fields(row)
		if len(fields) == 0 || fields[0] == "#" {
			continue
		}
		require.Greater(t, len(fields), 3, "%q lacks a reason", row)
		require.Contains(t, []string{"any", "InfiniBand"}, fields[0])
		names, err := fs.Glob(repository, fields[1]+"/*_test.go")
		require.NoError(t, err)
		var source []byte
		for _, name := range names {
			content, err := fs.ReadFile(repository, name)
			require.NoError(t, err)
			source = append(source, content...)
		}
		test, _, _ := strings.Cut(fields[2], "/")
		require.Regexp(t, `\nfunc `+strings.ReplaceAll(test, ".*", `\w*`)+`\(`, string(source), "%q matches no test", row)
	}
}

package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// runCalled runs a command line in this process, as if through a link of that name.
func runCalled(t *testing.T, line string, more ...string) (string, error) {
	words := strings.Fields(line)
	var out strings.Builder
	cmd := commandCalled(filepath.Join("/opt/bin", words[0]))
	cmd.SetArgs(append(words[1:], more...))
	cmd.SetOut(&out)
	cmd.SetErr(io.Discard)
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func TestRawTestsRefuseByName(t *testing.T) {
	for line, want := range map[string]string{
		"ib_write_bw --use_cuda=0":                "--use_cuda",
		"ib_write_bw -Fz":                         "'z'",
		"ib_write_bw --json x":                    "--json",
		"ib_write_bw -c XRC":                      "only RC and UD",
		"ib_write_bw -c ud":                       "-c UD is for the send tests",
		"ib_write_bw -x -3":                       "gid-index",
		"ib_write_bw -D 2 -f 1":                   "-f must be",
		"ib_write_bw --report_gbit -n 4":          "-n is 4",
		"ib_send_lat --output=bandwidth":          "send_lat has latency",
		"ib_bench send_lat --link rc":             "--link",
		"ib_bench read_lat -b":                    "-b is for the bandwidth tests",
		"ib_bench atomic_bw -s 1K":                "size is 8",
		"ib_bench send_bw -l 200":                 "-l is 200",
		"ib_bench send_bw --local --core 0":       "two different cores",
		"ib_bench send_bw --local --core 9999,99": "--core",
	} {
		_, err := runCalled(t, line)
		assert.ErrorContains(t, err, want, line)
	}
}

func TestRawTestsPrintAndSave(t *testing.T) {
	device, file := rxetest.Device(t), filepath.Join(t.TempDir(), "run.json")
	out, err := runCalled(t, "ib_read_lat --local -F --iters=5 -s 1K --out_json --out_json_file", file, "-d", device)
	require.NoError(t, err)
	assert.Regexp(t, `99.9% percentile\[usec\]\n 1024 +5( +\d+\.\d\d){7}\n-+\n$`, out)
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Contains(t, string(text), `"percentile_99.9"`)

	out, err = runCalled(t, "ib_bench write_bw --local -n 5 -s 64 --json", file, "-d", device)
	require.NoError(t, err)
	assert.Regexp(t, `errors\n 64 +5( +\d+\.\d+){5} +\S+\n`, out)
	saved, err := result.Read(file)
	require.NoError(t, err)
	assert.Equal(t, result.Case{Test: "write_bw", Bytes: 64}, saved.Records[0].Case)
}

package main

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/launch"
)

func execute(args ...string) (string, error) {
	var out bytes.Buffer
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(""))
	cmd.SetOut(&out)
	err := cmd.Execute()
	return out.String(), err
}

func TestRunLeavesTheCommandItsFlags(t *testing.T) {
	for _, dashes := range [][]string{{"run", "-n", "2", "--"}, {"run", "-n", "2"}} {
		out, err := execute(append(dashes, "sh", "-c", "echo $IBEX_SIZE; exit 5")...)
		assert.Equal(t, "2\n2\n", out)
		assert.Equal(t, 5, launch.ExitCode(err))
	}
}

func TestConfigShowsEverythingButTheKey(t *testing.T) {
	t.Setenv("IBEX_LINK", "RC")
	t.Setenv("IBEX_JOB_KEY", "sesame")
	t.Setenv("IBEX_GRACE", "soon")
	out, err := execute("config")
	require.ErrorContains(t, err, "IBEX_GRACE")
	assert.Regexp(t, `IBEX_LINK +rc +environment`, out)
	assert.Regexp(t, `IBEX_LINGER +30s +default`, out)
	assert.NotContains(t, out, "sesame")

	out, _ = execute("config", "--json")
	assert.Contains(t, out, `{"name":"IBEX_JOB_KEY","value":"(hidden)","source":"environment"}`)
}

package main

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/doctor"
	"github.com/ibex-rdma/ibex/internal/launch"
)

// TestMain stands in for the command when the doctor starts its ranks.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "doctor" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestDoctorPasses(t *testing.T) {
	t.Setenv("IBEX_LINK", "shm")
	out, err := execute("doctor", "--timeout", "2m")
	require.NoError(t, err, out)
	assert.Regexp(t, `ok +transfer +shm`, out)
}

func TestDoctorFailsInJSON(t *testing.T) {
	t.Setenv("IBEX_LINK", "rc")
	t.Setenv("IBEX_DEVICE", "absent0")
	out, err := execute("doctor", "--json")
	assert.Equal(t, 1, launch.ExitCode(err))
	var report doctor.Report
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	assert.False(t, report.Healthy)
	assert.Contains(t, out, `"status":"fail"`)

	_, err = execute("doctor", "--timeout", "0")
	assert.ErrorContains(t, err, "above zero")
}

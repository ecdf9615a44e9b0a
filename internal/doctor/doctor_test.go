package doctor_test

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/Mellanox/rdmamap"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/doctor"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// self reaches the test binary even for a user who cannot enter its folder.
const self = "/proc/self/exe"

var options = doctor.Options{RankCommand: []string{self, "rank"}, Timeout: 2 * time.Minute}

// TestMain also plays a rank, or a doctor under a memlock limit.
func TestMain(m *testing.M) {
	var err error
	flag.Parse()
	switch flag.Arg(0) {
	case "rank":
		err = doctor.RunRank(context.Background(), os.Stdout)
	case "doctor":
		err = examineUnder(flag.Arg(1))
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		os.Exit(1)
	}
}

func examineUnder(memlock string) error {
	limit, err := strconv.ParseUint(memlock, 10, 64)
	if err != nil {
		return err
	}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(doctor.Examine(context.Background(), options))
}

// examine runs the doctor with NAME=value settings.
func examine(t *testing.T, settings ...string) doctor.Report {
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	return doctor.Examine(t.Context(), options)
}

// expect requires a finding for the check and subject. Detail and cure are patterns.
func expect(t *testing.T, r doctor.Report, status doctor.Status, check doctor.Check, subject, detail, cure string) {
	t.Helper()
	for _, f := range r.Findings {
		if f.Check == check && f.Subject == subject {
			assert.Equal(t, status, f.Status, "%+v", f)
			assert.Regexp(t, detail, f.Detail)
			assert.Regexp(t, cure, f.Cure)
			assert.Equal(t, status == doctor.OK, f.Cure == "", "exactly the faults have a cure: %+v", f)
			return
		}
	}
	t.Errorf("no finding for %s %q in %+v", check, subject, r.Findings)
}

func requireNoRDMA(t *testing.T) {
	if len(rdmamap.GetRdmaDeviceList()) > 0 {
		t.Skip("this test needs a host without an RDMA device")
	}
}

func TestNoRDMAIsOnlyAWarning(t *testing.T) {
	requireNoRDMA(t)
	r := examine(t)
	assert.True(t, r.Healthy)
	expect(t, r, doctor.OK, doctor.Transfer, "shm", "intact", "")
	expect(t, r, doctor.OK, doctor.Transfer, "tcp", "intact", "")
	var printed strings.Builder
	require.NoError(t, r.Print(&printed))
	assert.Regexp(t, `warn +(device +no RDMA device|library +libibverbs is unavailable).*\n +cure: \w`, printed.String())
}

func TestNoRDMAFailsWhereItIsRequired(t *testing.T) {
	requireNoRDMA(t)
	assert.False(t, examine(t, "IBEX_LINK=rc").Healthy)
	assert.False(t, examine(t, "IBEX_LINK=rc,tcp", "IBEX_DEVICE=mlx5_0").Healthy)
}

func TestOnlyAllowedLinksAreTriedAndTheCallersJobIsLeftAlone(t *testing.T) {
	r := examine(t, "IBEX_LINK=TCP", "IBEX_RANK=3", "IBEX_SIZE=8", "IBEX_ROOT=127.0.0.1:1", "IBEX_JOB_KEY=sesame")
	require.Len(t, r.Findings, 2)
	expect(t, r, doctor.OK, doctor.Settings, "", `IBEX_LINK=tcp .*IBEX_JOB_KEY=\(hidden\)`, "")
	expect(t, r, doctor.OK, doctor.Transfer, "tcp", "intact", "")
}

func TestBadSettings(t *testing.T) {
	// A process warns of each unknown name only once, and tests may be repeated.
	unknown := "IBEX_REGISTRATION_CACHE" + strconv.Itoa(time.Now().Nanosecond())
	r := examine(t, "IBEX_GRACE=soon", unknown+"=1")
	assert.False(t, r.Healthy)
	expect(t, r, doctor.Failure, doctor.Settings, "", "IBEX_GRACE", "correct")
	expect(t, r, doctor.Warning, doctor.Settings, unknown, "unknown", "write IBEX_REGISTRATION_CACHE$")
}

func TestRanksThatMisbehave(t *testing.T) {
	t.Setenv("IBEX_LINK", "shm")
	for script, detail := range map[string]string{
		"exec sleep 600":          "no answer after 200ms",
		"echo broken >&2; exit 3": "status 3: broken",
		"true":                    "without a verdict",
	} {
		o := doctor.Options{RankCommand: []string{"sh", "-c", script}}
		if strings.Contains(script, "sleep") {
			o.Timeout = 200 * time.Millisecond
		}
		r := doctor.Examine(t.Context(), o)
		assert.False(t, r.Healthy)
		expect(t, r, doctor.Failure, doctor.Transfer, "shm", detail, "IBEX_LINK")
	}
}

func TestWorkingDevice(t *testing.T) {
	device := rxetest.Device(t)
	port := device + ":1"
	r := examine(t, "IBEX_LINK=rc", "IBEX_DEVICE= "+strings.ToUpper(port))
	assert.True(t, r.Healthy)
	expect(t, r, doctor.OK, doctor.Device, device, "emulated", "")
	expect(t, r, doctor.OK, doctor.Port, port, "active", "")
	expect(t, r, doctor.OK, doctor.GID, port, "RoCE v2", "")
	expect(t, r, doctor.OK, doctor.Transfer, "rc "+port, "intact.*"+port, "")
}

func TestSettingsThatFitNoPort(t *testing.T) {
	device := rxetest.Device(t)
	for _, c := range []struct {
		setting               string
		check                 doctor.Check
		subject, detail, cure string
	}{
		{"IBEX_DEVICE=rex0", doctor.Device, "rex0", `^no RDMA device named "rex0"$`, "^choose one of .*" + device},
		{"IBEX_DEVICE=" + device + ":2", doctor.Port, device + ":2", "^it has no port 2$", "^choose one from 1 to 1$"},
		{"IBEX_GID_INDEX=200", doctor.Port, device + ":1", "^no GID has the index", `^choose from \[0: `},
		{"IBEX_INTERFACE=lo", doctor.Port, device + ":1", "^no GID has", "^choose from"},
		{"IBEX_PKEY=0x8001", doctor.Port, device + ":1", "partition 0x8001$", "^choose from"},
	} {
		t.Run(c.setting, func(t *testing.T) {
			r := examine(t, "IBEX_LINK=rc", c.setting)
			assert.False(t, r.Healthy)
			expect(t, r, doctor.Failure, c.check, c.subject, c.detail, c.cure)
		})
	}
}

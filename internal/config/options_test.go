package config

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The suite may itself run under settings, such as IBEX_LINK=rc.
func TestMain(m *testing.M) {
	for _, s := range table {
		os.Unsetenv(s.name)
	}
	m.Run()
}

func valueOf(t *testing.T, name string, o Options) Value {
	values, err := Explain(o)
	require.NoError(t, err)
	for _, v := range values {
		if v.Name == name {
			return v
		}
	}
	require.FailNow(t, "no such setting", name)
	return Value{}
}

func TestDefaults(t *testing.T) {
	o, err := Resolve(Options{Name: "mine"})
	require.NoError(t, err)
	assert.True(t, o.Logger.Enabled(t.Context(), slog.LevelWarn))
	assert.False(t, o.Logger.Enabled(t.Context(), slog.LevelInfo))
	assert.Equal(t, Options{
		Name: "mine", Logger: o.Logger, ThreadLevel: ThreadMultiple, Link: "shm,rc,tcp", RegistrationCache: 256 << 20,
		Linger: 30 * time.Second, Grace: 2 * time.Second, Liveness: 15 * time.Second, StartTimeout: 5 * time.Minute,
	}, o)
	assert.Equal(t, []string{"shm", "rc", "tcp"}, o.Links())
}

func TestEveryOptionSurvivesResolve(t *testing.T) {
	o := Options{
		Name: "n", Logger: slog.Default(), ThreadLevel: ThreadSingle, Link: "tcp,shm", Device: "mlx5_0:2", Interface: "eth1",
		GIDIndex: new(0), ServiceLevel: 3, TrafficClass: 106, PKey: 0x8001, EagerLimit: 1025, RegistrationCache: 3 << 30,
		Linger: 1, Grace: 1500 * time.Microsecond, Liveness: time.Hour, StartTimeout: 90 * time.Second,
		Rank: 1, Size: 2, Root: "[fd00::1]:7400", JobKey: "Key",
	}
	for field, value := range reflect.ValueOf(o).Fields() {
		require.False(t, value.IsZero(), "this test should set %s", field.Name)
	}
	got, err := Resolve(o)
	require.NoError(t, err)
	assert.Equal(t, o, got)
}

func TestEnvironmentOverOptionsOverDefaults(t *testing.T) {
	assert.Equal(t, Value{"IBEX_GRACE", "2s", FromDefault}, valueOf(t, "IBEX_GRACE", Options{}))
	o := Options{Grace: time.Second}
	t.Setenv("IBEX_GRACE", ` "" `)
	assert.Equal(t, Value{"IBEX_GRACE", "1s", FromOptions}, valueOf(t, "IBEX_GRACE", o))
	t.Setenv("IBEX_GRACE", "7")
	assert.Equal(t, Value{"IBEX_GRACE", "7s", FromEnvironment}, valueOf(t, "IBEX_GRACE", o))
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, tc := range [][3]string{
		{"IBEX_LINK", " SHM, rc ", "shm,rc"},
		{"IBEX_LINK", `["tcp" "tcp"],`, "tcp"},
		{"IBEX_DEVICE", "'mlx5_0 : 01'", "mlx5_0:1"},
		{"IBEX_GID_INDEX", "0", "0"},
		{"IBEX_TRAFFIC_CLASS", "010", "10"},
		{"IBEX_PKEY", "0X8001", "0x8001"},
		{"IBEX_EAGER_LIMIT", "64k", "64KiB"},
		{"IBEX_EAGER_LIMIT", "64 KiB\n", "64KiB"},
		{"IBEX_EAGER_LIMIT", "1.5MB", "1536KiB"},
		{"IBEX_EAGER_LIMIT", "100 bytes", "100"},
		{"IBEX_REGISTRATION_CACHE", "0", "1"},
		{"IBEX_THREAD_LEVEL", "MPI_THREAD_FUNNELED", "funneled"},
		{"IBEX_THREAD_LEVEL", "Serialized", "serialized"},
		{"IBEX_THREAD_LEVEL", "0", "single"},
		{"IBEX_THREAD_LEVEL", "3", "multiple"},
		{"IBEX_LINGER", "0.5", "500ms"},
		{"IBEX_LINGER", "2 Minutes", "2m0s"},
		{"IBEX_LOG", "WARNING", "warn"},
		{"IBEX_ROOT", `"tcp://Node0:7400"`, "node0:7400"},
	} {
		t.Run(tc[0]+"="+tc[1], func(t *testing.T) {
			t.Setenv(tc[0], tc[1])
			assert.Equal(t, tc[2], valueOf(t, tc[0], Options{}).Value)
		})
	}
}

func TestBadValuesNameTheSettingAndWhatIsValid(t *testing.T) {
	for _, tc := range [][3]string{
		{"IBEX_LINK", "shm,ud", "shm, rc and tcp"},
		{"IBEX_LINK", ",", "shm, rc and tcp"},
		{"IBEX_DEVICE", "mlx5_0:0", "mlx5_0:1"},
		{"IBEX_DEVICE", "mlx5_0,mlx5_1", "one device"},
		{"IBEX_SERVICE_LEVEL", "16", "0 to 15"},
		{"IBEX_EAGER_LIMIT", "-1", "64k"},
		{"IBEX_EAGER_LIMIT", "1.5", "64k"},
		{"IBEX_EAGER_LIMIT", "99999999999T", "64k"},
		{"IBEX_THREAD_LEVEL", "4", "single, funneled, serialized or multiple"},
		{"IBEX_LIVENESS", "0", "above zero"},
		{"IBEX_LIVENESS", "inf", "above zero"},
		{"IBEX_LOG", "loud", "debug, info"},
		{"IBEX_ROOT", "node0", "host and port"},
		{"IBEX_SIZE", "0", "1 to 65536"},
		{"IBEX_SIZE", "2", "IBEX_RANK is not"},
		{"IBEX_RANK", "0", "IBEX_SIZE is not"},
	} {
		t.Run(tc[0]+"="+tc[1], func(t *testing.T) {
			t.Setenv(tc[0], tc[1])
			_, err := Resolve(Options{})
			assert.ErrorContains(t, err, tc[0])
			assert.ErrorContains(t, err, tc[2])
		})
	}
	_, err := Resolve(Options{ThreadLevel: 9, Grace: -1, EagerLimit: -1024})
	for _, field := range []string{"Options.ThreadLevel", "Options.Grace", "Options.EagerLimit"} {
		assert.ErrorContains(t, err, field)
	}
}

func TestKeyIsNeverShown(t *testing.T) {
	t.Setenv(EnvJobKey, "Sesame\n")
	t.Setenv("IBEX_JOBKEY", "Sesame")
	var log bytes.Buffer
	o := Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}
	values, err := Explain(o)
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprint(values, log.String()), "Sesame")
	o, err = Resolve(o)
	require.NoError(t, err)
	assert.Equal(t, "Sesame", o.JobKey)
}

func TestUnknownNamesWarnOnce(t *testing.T) {
	warned.Clear()
	t.Setenv("IBEX_LINKS", "rc")
	t.Setenv("ibex_device", "rxe0")
	t.Setenv("IBEX_TEST_ANYTHING", "1")
	var log bytes.Buffer
	for range 2 {
		_, err := Resolve(Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.NoError(t, err)
	}
	assert.Equal(t, 1, strings.Count(log.String(), "name=IBEX_LINKS nearest=IBEX_LINK\n"))
	assert.Equal(t, 1, strings.Count(log.String(), "name=ibex_device nearest=IBEX_DEVICE\n"))
	assert.NotContains(t, log.String(), "IBEX_TEST_")
}

func TestLogLevel(t *testing.T) {
	for level, want := range map[string][2]bool{"debug": {true, true}, "error": {false, true}, "off": {false, false}} {
		t.Setenv("IBEX_LOG", level)
		o, err := Resolve(Options{})
		require.NoError(t, err)
		assert.Equal(t, want, [2]bool{o.Logger.Enabled(t.Context(), slog.LevelDebug), o.Logger.Enabled(t.Context(), slog.LevelError)}, level)
	}
}

func TestParseBool(t *testing.T) {
	for text, want := range map[string]bool{"TRUE": true, "' yes'": true, "1": true, "Off": false, "false": false} {
		got, err := ParseBool(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
	_, err := ParseBool("maybe")
	assert.ErrorContains(t, err, "true or false")
}

// Whatever a parser accepts, it must accept again in its normal form, unchanged.
func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"64k", "0x10", "1.5", "shm rc", "a:1", "[::1]:80", "MPI_THREAD_SINGLE", "1h30m"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, s := range table {
			var first, second state
			if s.parse(&first, clean(text)) != nil || s.format(&first) == "" {
				continue
			}
			require.NoError(t, s.parse(&second, clean(s.format(&first))), s.name)
			require.Equal(t, first, second, s.name)
		}
	})
}

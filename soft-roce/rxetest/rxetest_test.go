package rxetest

import (
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func sysfs() fstest.MapFS {
	class := fstest.MapFS{}
	for _, d := range []struct{ name, driver, state string }{
		{"mlx5_0", "node HCA-1", "4: ACTIVE"},
		{"rxe0", "rxe", "1: DOWN"},
		{"rxe1", "rxe", "4: ACTIVE"},
		{"soft", "rxe", "4: ACTIVE"},
	} {
		class[d.name+"/node_desc"] = &fstest.MapFile{Data: []byte(d.driver + "\n")}
		class[d.name+"/ports/1/state"] = &fstest.MapFile{Data: []byte(d.state + "\n")}
	}
	return class
}

func TestFindDevice(t *testing.T) {
	for want, found := range map[string]string{"": "rxe1", "soft": "soft", "rxe0": "", "mlx5_0": ""} {
		assert.Equal(t, found, findDevice(sysfs(), want), "asked for %q", want)
	}
	assert.Empty(t, findDevice(fstest.MapFS{}, ""))
}

func TestFindAdapter(t *testing.T) {
	for setting, found := range map[string]string{"": "mlx5_0", "soft": "soft", `" RXE1 : 01 "`: "rxe1"} {
		name, err := findAdapter(sysfs(), setting)
		assert.NoError(t, err)
		assert.Equal(t, found, name, "asked for %q", setting)
	}
	for setting, phrase := range map[string]string{"rxe0": `["mlx5_0" "rxe1" "soft"]`, "mlx5_0:2": "the tests use port 1"} {
		_, err := findAdapter(sysfs(), setting)
		assert.ErrorContains(t, err, phrase)
	}
}

// A verdict records how a helper ended its test.
type verdict struct {
	testing.TB
	ended string
}

func (v *verdict) Skipf(string, ...any)  { v.ended = "skip"; runtime.Goexit() }
func (v *verdict) Fatalf(string, ...any) { v.ended = "fail"; runtime.Goexit() }

func TestAbsenceSkipsOrFails(t *testing.T) {
	t.Setenv("SOFTROCE_DEVICE", "no-such-device")
	t.Setenv("IBEX_DEVICE", "no-such-device")
	helpers := map[string]func(testing.TB){
		"IBEX_TEST_RXE":      func(t testing.TB) { Device(t) },
		"IBEX_TEST_HARDWARE": func(t testing.TB) { Device(t) },
		"IBEX_TEST_STRICT":   func(t testing.TB) { Missing(t, "a tool") },
	}
	for variable, helper := range helpers {
		for other := range helpers {
			t.Setenv(other, "")
		}
		for value, want := range map[string]string{
			"": "skip", "0": "skip", "required": "fail", "Required\r\n": "fail", "1": "fail", "true": "fail", "typo": "fail",
		} {
			t.Setenv(variable, value)
			v, done := &verdict{TB: t}, make(chan struct{})
			go func() {
				defer close(done)
				helper(v)
			}()
			<-done
			assert.Equal(t, want, v.ended, "%s=%q", variable, value)
		}
	}
}

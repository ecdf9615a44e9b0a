package rxetest

import (
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestFindDevice(t *testing.T) {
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
	for want, found := range map[string]string{"": "rxe1", "soft": "soft", "rxe0": "", "mlx5_0": ""} {
		assert.Equal(t, found, findDevice(class, want), "asked for %q", want)
	}
	assert.Empty(t, findDevice(fstest.MapFS{}, ""))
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
	for variable, helper := range map[string]func(testing.TB){
		"IBEX_TEST_RXE":    func(t testing.TB) { Device(t) },
		"IBEX_TEST_STRICT": func(t testing.TB) { Missing(t, "a tool") },
	} {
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

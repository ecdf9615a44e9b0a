package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mustParse(t *testing.T, text string) Spec {
	spec, err := ParseSpec(text)
	require.NoError(t, err)
	return spec
}

func TestSpecsAreNormalised(t *testing.T) {
	for text, want := range map[string]string{
		"lat:8": "lat:8", "BW : 1M": "bw:1048576", "rate:4KiB": "rate:4096", "bw:16777216": "bw:16777216",
		"lat:64M": "lat:67108864", "match:1": "match:1", "threads:016": "threads:16", "idle:500": "idle:500",
	} {
		assert.Equal(t, want, mustParse(t, text).String())
	}
}

func TestBadSpecsSayWhatIsWanted(t *testing.T) {
	for text, want := range map[string]string{
		"":                         "there are lat:BYTES, rate:BYTES",
		"latency:8":                "is no workload",
		"lat":                      "want lat:BYTES",
		"lat:8x":                   "want lat:BYTES",
		"lat:7":                    "from 8 to 67108864",
		"lat:-8":                   "from 8 to",
		"bw:16777217":              "from 8 to 16777216",
		"overlap:1G":               "may take 64 MiB",
		"barrier:8":                "takes no argument",
		"match:0":                  "COUNT from 1",
		"threads:1.5":              "want threads:COUNT",
		"idle:0":                   "MILLISECONDS from 1",
		"idle:9999999999999999999": "MILLISECONDS from 1",
	} {
		_, err := ParseSpec(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestEveryAcceptedArgumentFits(t *testing.T) {
	for _, w := range workloads {
		for _, arg := range []int{w.arg.least, 4 << 10, 1 << 20, w.arg.most} {
			assert.LessOrEqual(t, w.footprint(min(arg, w.arg.most)), maxFootprint, w.name)
		}
	}
}

func TestParseSeconds(t *testing.T) {
	for text, want := range map[string]time.Duration{"0.5": 500 * time.Millisecond, "2": 2 * time.Second, "30ms": 30 * time.Millisecond} {
		got, err := ParseSeconds(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "0", "-1", "NaN", "inf", "3601", "lat:8"} {
		_, err := ParseSeconds(text)
		assert.ErrorContains(t, err, "want SECONDS", text)
	}
}

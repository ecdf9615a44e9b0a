package bench

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMedianBatchLeavesOutWarmUpAndCalibration(t *testing.T) {
	times := []time.Duration{900 /* warm-up */, 5, 19, 20 /* enough */, 70, 10, 500, 40, 30}
	var asked []int
	got, err := medianBatch(100, func(rounds int) (time.Duration, error) {
		asked = append(asked, rounds)
		return times[len(asked)-1], nil
	})
	require.NoError(t, err)
	assert.Equal(t, timing{40, 4, times[4:]}, got)
	assert.Equal(t, []int{1, 1, 2, 4, 4, 4, 4, 4, 4}, asked)
}

func TestMedianBatchStopsAtAFailure(t *testing.T) {
	lost := errors.New("lost")
	for failing := 1; failing <= 2+batches; failing++ {
		calls := 0
		_, err := medianBatch(1, func(int) (time.Duration, error) {
			if calls++; calls == failing {
				return 0, lost
			}
			return 1, nil
		})
		assert.ErrorIs(t, err, lost)
		assert.Equal(t, failing, calls)
	}
}

func TestFiguresOfAMillisecondRound(t *testing.T) {
	for text, want := range map[string]struct {
		value float64
		unit  string
	}{
		"lat:8":        {500, "us"},
		"rate:4096":    {256, "kmsg/s"},
		"rate:4097":    {16, "kmsg/s"},
		"bw:1048576":   {16777.216, "MB/s"},
		"bw:2000000":   {8000, "MB/s"},
		"bibw:2000000": {16000, "MB/s"},
		"barrier":      {1000, "us"},
		"match:100":    {100, "kmsg/s"},
		"threads:16":   {32, "kmsg/s"},
		"allreduce:8":  {1000, "us"},
		"overlap:4096": {1000, "us"},
		"idle:500":     {0.2, "%cpu"},
	} {
		got := mustParse(t, text).result(timing{took: 4 * time.Millisecond, rounds: 4})
		assert.InEpsilon(t, want.value, got.Value, 1e-9, text)
		assert.Equal(t, want.unit, got.Unit, text)
	}
}

package perftest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestStopwatchAgreesWithTheClock(t *testing.T) {
	const pause = 50 * time.Millisecond
	measuredCycle()
	before := time.Now()
	watch := startStopwatch()
	time.Sleep(pause)
	read, around := watch.read(), time.Since(before)
	assert.Greater(t, read, pause*99/100)
	assert.Less(t, read, around*101/100)
}

package perftest

import (
	"math"
	"math/bits"
	"os"
	"sync"
	"time"
)

// stopwatch reads the cycle counter where it can, as perftest does. One reading
// is part of every sample, and the system's clock costs several times as much.
type stopwatch struct {
	start      time.Time
	startCycle uint64
	cycle      cycleTime
}

// cycleTime is in units of 2^-32 nanoseconds. It is 0 if the counter is of no use.
type cycleTime uint64

func startStopwatch() stopwatch {
	cycle := measuredCycle()
	return stopwatch{time.Now(), cycles(), cycle}
}

func (s *stopwatch) read() time.Duration {
	if s.cycle == 0 {
		return time.Since(s.start)
	}
	high, low := bits.Mul64(cycles()-s.startCycle, uint64(s.cycle))
	return time.Duration(high<<32 | low>>32)
}

// measuredCycle takes 5 ms at first. It trusts the counter only if the kernel
// does, which has checked that it is steady and the same on all cores.
var measuredCycle = sync.OnceValue(func() cycleTime {
	if source, _ := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource"); string(source) != "tsc\n" {
		return 0
	}
	from, first := readBoth()
	time.Sleep(5 * time.Millisecond)
	to, last := readBoth()
	return cycleTime(float64(to.Sub(from)) / float64(last-first) * (1 << 32))
})

// readBoth keeps the quickest of several tries, in which nothing came between the two.
func readBoth() (now time.Time, cycle uint64) {
	quickest := uint64(math.MaxUint64)
	for range 8 {
		before, at, after := cycles(), time.Now(), cycles()
		if after-before < quickest {
			quickest, now, cycle = after-before, at, before
		}
	}
	return now, cycle
}

package rndv

import (
	"runtime"
	"runtime/metrics"
	"time"

	"golang.org/x/sys/unix"
)

// yield is what came of giving way.
type yield struct {
	start, coreBack, threadBack time.Duration
	takenUp                     bool   // another thread ran on this core; known only for a share
	company                     bool   // other goroutines were ready to run
	served                      uint64 // operations that they started meanwhile
}

// take gives way as the step says. It runs without the lock, on the polling waiter.
func (step spinStep) take(now time.Duration, l *load) (y yield) {
	y.start = now
	switch step {
	case yieldCore:
		schedYield()
	case share:
		before := preemptions()
		schedYield()
		y.takenUp = preemptions() != before
	}
	y.coreBack = monotonic()
	if step != yieldCore {
		var spare bool
		// With a thread to spare and nothing to run, Gosched would only wake that thread.
		if y.company, spare = l.read(); y.company || !spare {
			runtime.Gosched()
		}
		y.threadBack = monotonic()
	}
	return y
}

// load is room for asking the runtime how busy it is.
type load [3]metrics.Sample

// read reports whether goroutines are waiting for a thread, and whether one is idle.
func (l *load) read() (runnable, spare bool) {
	l[0].Name = "/sched/goroutines/runnable:goroutines"
	l[1].Name = "/sched/goroutines/running:goroutines"
	l[2].Name = "/sched/gomaxprocs:threads"
	metrics.Read(l[:])
	return l[0].Value.Uint64() > 0, l[1].Value.Uint64() < l[2].Value.Uint64()
}

// schedYield never blocks, so the runtime need not know of it.
func schedYield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

func preemptions() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage)
	return usage.Nivcsw
}

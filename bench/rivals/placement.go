package main

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// placement is where the first two cores sit. A hypervisor may move them, which
// changes shared-memory figures severalfold, so only like is compared with like.
type placement string

const (
	anywhere placement = ""
	near     placement = "near" // they share a cache
	far      placement = "far"
)

// nearHop lies between the two times in which a cache line is seen to cross.
const nearHop = 150 * time.Nanosecond

func findPlacement() placement {
	if runtime.NumCPU() < 2 {
		return anywhere
	}
	const hops = 40_000
	var ball atomic.Int64
	var players sync.WaitGroup
	var began time.Time
	for core := range 2 {
		players.Go(func() {
			runtime.LockOSThread() // for good: the pinned thread ends with this goroutine
			var only unix.CPUSet
			only.Set(core)
			_ = unix.SchedSetaffinity(0, &only)
			for hop := int64(core); hop < hops; hop += 2 {
				for ball.Load() != hop {
					continue
				}
				if hop == 2 {
					began = time.Now()
				}
				ball.Store(hop + 1)
			}
		})
	}
	players.Wait()
	if time.Since(began)/hops < nearHop {
		return near
	}
	return far
}

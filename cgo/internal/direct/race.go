//go:build race && amd64

package direct

import (
	"runtime"
	"unsafe"
)

// As in an ordinary call, the race detector is told that C may order any call
// after an earlier one: a completion in one goroutine follows a post in another.
var order byte

func raceEnter() { runtime.RaceReleaseMerge(unsafe.Pointer(&order)) }
func raceLeave() { runtime.RaceAcquire(unsafe.Pointer(&order)) }

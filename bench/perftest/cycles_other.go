//go:build !amd64

package perftest

// cycles is never used, since only x86 has the clock source "tsc".
func cycles() uint64 { return 0 }

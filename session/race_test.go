//go:build race

package session_test

func slotReuses() int { return scaled(100_000, 2000) }

func teardownCycles() int { return 20 }

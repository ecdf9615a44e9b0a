// Package faults kills, stops and restarts real processes, and deletes their
// device, to test what docs/failures.md promises. It has no code of its own.
package faults

//go:build !amd64

package bulk

// copyPastCache is a plain copy, since arm64 cores switch to streaming by themselves.
func copyPastCache(dst, src []byte) { copyPlainly(dst, src) }

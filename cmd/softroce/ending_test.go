package main

import (
	"context"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyInsistentSignalsKillTheJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals := make(chan os.Signal)
		go func() {
			for range 3 {
				signals <- syscall.SIGINT
				time.Sleep(2 * insistenceGap)
			}
			for _, sig := range []os.Signal{syscall.SIGUSR1, syscall.SIGINT, syscall.SIGINT, syscall.SIGTERM} {
				signals <- sig
			}
		}()
		passed := 0
		err := passUntilInsistent(signals, func(syscall.Signal) { passed++ })
		assert.Equal(t, 6, passed)
		assert.Equal(t, statusSignalBase+int(syscall.SIGTERM), exitStatus(err))
	})
}

func TestUnreadOutputDoesNotHoldUpATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, errTimedOut)
		defer cancel()
		read := make(chan error)
		defer close(read)
		assert.ErrorIs(t, await(ctx, func() error { return <-read }), errTimedOut)
	})
}

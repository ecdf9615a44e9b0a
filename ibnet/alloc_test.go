//go:build !race

package ibnet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSmallWriteAndReadAllocateNothing(t *testing.T) {
	eachLink(t, func(t *testing.T, o Options) {
		client, server := pair(t, o)
		later(func() error { return pump(server, server, 64) })
		buf := make([]byte, 64)
		assert.Zero(t, testing.AllocsPerRun(300, func() {
			require.NoError(t, client.SetDeadline(time.Now().Add(patience)))
			roundTrip(t, client, buf)
		}))
	})
}

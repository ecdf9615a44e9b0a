package session

import (
	"testing"

	"github.com/ibex-rdma/ibex/internal/collective"
)

// SetCollectiveLimits changes the limits of all ranks in this process until the test ends.
func SetCollectiveLimits(t testing.TB, limits collective.Limits) {
	collectiveLimits = limits
	t.Cleanup(func() { collectiveLimits = collective.DefaultLimits })
}

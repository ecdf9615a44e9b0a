//go:build !cgo

package verbs_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/verbs"
)

func TestWithoutCgoTheErrorSaysWhy(t *testing.T) {
	_, err := verbs.Open("")
	require.ErrorIs(t, err, verbs.ErrUnavailable)
	require.ErrorContains(t, err, "CGO_ENABLED=0")
	require.ErrorContains(t, err, "CGO_ENABLED=1")
}

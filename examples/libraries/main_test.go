package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ibex-rdma/ibex/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestEachLibraryHearsOnlyItself(t *testing.T) {
	assert.ElementsMatch(t, []string{
		"rank 0: solver heard from rank 1", "rank 0: telemetry heard from rank 1",
		"rank 1: solver heard from rank 0", "rank 1: telemetry heard from rank 0",
	}, exampletest.Run(t, 2))
}

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ibex-rdma/ibex/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestAnyNumberOfRanksGivesTheSameAnswer(t *testing.T) {
	alone := exampletest.Run(t, 1, "-side", "5")
	assert.Contains(t, alone[0], "converged in")
	assert.Equal(t, alone, exampletest.Run(t, 3, "-side", "5"))
}

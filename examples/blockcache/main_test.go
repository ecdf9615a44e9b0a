package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ibex-rdma/ibex/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestClientsAreKilledAndReplaced(t *testing.T) {
	how := "over shm"
	if exampletest.OverRC(t) {
		how = "one-sided over rc"
	}
	assert.ElementsMatch(t, []string{
		"client 0.0 checked 24 blocks " + how + ", and was killed",
		"client 0.1 checked 24 blocks " + how + ", and left",
		"client 1.0 checked 24 blocks " + how + ", and was killed",
		"client 1.1 checked 24 blocks " + how + ", and left",
	}, exampletest.Run(t, 1, "-clients", "2", "-kills", "1", "-batches", "3"))
}

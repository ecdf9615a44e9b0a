package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ibex-rdma/ibex/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestEachRankGreetsTheNext(t *testing.T) {
	assert.Equal(t, []string{`rank 0 of 1 got "hello from rank 0"`}, exampletest.Run(t, 1))
	assert.ElementsMatch(t, []string{
		`rank 0 of 3 got "hello from rank 2"`,
		`rank 1 of 3 got "hello from rank 0"`,
		`rank 2 of 3 got "hello from rank 1"`,
	}, exampletest.Run(t, 3))
}

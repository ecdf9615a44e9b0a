package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ibex-rdma/ibex/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestEveryRequestIsAnsweredOnce(t *testing.T) {
	assert.Equal(t, []string{"8 workers answered 30 requests"}, exampletest.Run(t, 3))
}

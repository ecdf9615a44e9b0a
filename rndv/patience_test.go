package rndv

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPatienceTriesAsOftenAsItPays(t *testing.T) {
	const waits = 10_000
	var p patience
	tries := func(paysOneIn int) (n int) {
		for range waits {
			if p.due() {
				n++
				p.learn(n%paysOneIn == 0)
			}
		}
		return n
	}
	assert.Equal(t, waits, tries(1), "the peer has a core of its own")
	assert.Less(t, tries(waits), waits/200, "it shares ours")
	assert.Less(t, tries(4), waits/100, "it shares another with three more")
	assert.Greater(t, tries(1), waits-300, "it has its own again")
}

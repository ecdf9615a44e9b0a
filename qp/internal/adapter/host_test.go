package adapter

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

func TestCPULists(t *testing.T) {
	var set unix.CPUSet
	set.Set(17)
	for list, want := range map[string]bool{"0-15,32-47\n": false, "16-31\n": true, "3,17\n": true, "18": false, "": false} {
		assert.Equal(t, want, overlaps(list, &set), "%q", list)
	}
}

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTableComparesLikeWithTheBestOfLike(t *testing.T) {
	var out strings.Builder
	printTable(&out, "shm", []string{"lat:8", "rate:8"}, []sample{
		{ibex, "lat:8", "us", near, 0.2}, {ibex, "lat:8", "us", near, 0.1}, {ibex, "lat:8", "us", near, 0.4},
		{"slow", "lat:8", "us", near, 0.5}, {"quick", "lat:8", "us", near, 0.1},
		{"slow", "lat:8", "us", far, 0.01},
		{ibex, "rate:8", "kmsg/s", far, 12345}, {"slow", "rate:8", "kmsg/s", far, 1000}, {"quick", "rate:8", "kmsg/s", far, 5000},
	})
	assert.Equal(t, []string{
		"| `lat:8`, near | 0.2 us | 0.1 (quick) | 0.5 | 0.25 to 1 | 3 |",
		"| `rate:8`, far | 12300 kmsg/s | 5000 (quick) | 2.5 | 2.5 to 2.5 | 1 |",
	}, strings.Split(strings.TrimSpace(out.String()), "\n")[2:])
}

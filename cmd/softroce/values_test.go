package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func checkParser[T any](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		var got T
		assert.NoError(t, scalar(&got, parse).Set(text), text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range bad {
		assert.Error(t, scalar(new(T), parse).Set(text), text)
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	checkParser(t, parseMemory,
		map[string]int64{"512": 512 << 20, "512m": 512 << 20, " 8G ": 8 << 30, "8 GiB": 8 << 30, "1.5gb": 3 << 29},
		"", "0", "-1G", "8X", "1.2.3G", "99999999999T")
	checkParser(t, parseMemlock,
		map[string]int64{"64k": 64 << 10, "8 MiB": 8 << 20, "Unlimited": 0, "-1": 0},
		"", "0", "0K", "64", "lots")
	checkParser(t, parseLoss,
		map[string]float64{"0": 0, "1%": 0.01, "0.5 %": 0.005, "100%": 1},
		"", "1", "0.5", "-1%", "101%", "NaN%")
	checkParser(t, parseCut,
		map[string]cut{"1@5s": {1, 5 * time.Second, 0}, "0@0s-1m": {0, 0, time.Minute}},
		"", "1", "1@5", "-1@5s", "1@5s-2s", "1@5s-")
	checkParser(t, parseCount, map[string]int{"2": 2}, "0", "-1", "two")
}

func TestListsTakeCommasAndRepeats(t *testing.T) {
	var mtus []int
	flag := list(&mtus, parseCount)
	assert.NoError(t, flag.Set("9000, 1500"))
	assert.NoError(t, flag.Set("4200"))
	assert.Equal(t, []int{9000, 1500, 4200}, mtus)
}

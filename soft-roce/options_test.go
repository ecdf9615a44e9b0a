package softroce

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBadOptionsAreRefusedByName(t *testing.T) {
	for complaint, opts := range map[string]Options{
		`unknown mode "docker"`:         {Mode: "docker"},
		`unknown accelerator "xen"`:     {Accel: "xen"},
		"33 hosts":                      {Hosts: 33},
		"only for a VM":                 {Mode: ModeHost, Hosts: 2},
		"256 MiB or more":               {Memory: 4096},
		"memlock limit can be chosen":   {Mode: ModeHost, Memlock: 4096},
		"memlock limit of -1":           {Memlock: -1},
		"cannot share a terminal":       {Hosts: 2, Terminal: true},
		"-1 CPUs":                       {CPUs: -1},
		"2 values of MTU for 3 hosts":   {Hosts: 3, MTU: []int{1500, 9000}},
		"MTU 100 is not between":        {MTU: []int{100}},
		"loss NaN is not between":       {Hosts: 2, Loss: []float64{math.NaN()}},
		"delay -1s is not between":      {Hosts: 2, Delay: []time.Duration{-time.Second}},
		"two hosts or more":             {Loss: []float64{0.1}},
		"a guest needs its own /run":    {Shares: []string{"/run/"}},
		`cannot share "/no/such/place"`: {Shares: []string{"/no/such/place"}},
	} {
		assert.ErrorContains(t, Run(t.Context(), opts, "true"), complaint)
	}
	assert.ErrorContains(t, Run(t.Context(), Options{}), "no command")
}

func TestAMissingQEMUIsNamedWithItsPackage(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	assert.ErrorContains(t, Run(t.Context(), Options{Mode: ModeVM}, "/bin/true"), "apt-get install qemu-system-")
}

func TestSharesAreRealPathsAndNeverNested(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink("/usr/share", link))
	p, err := newPlan(Options{Dir: "/etc", Shares: []string{link, "/etc/", "/usr/share/doc"}}, []string{"true"})
	require.NoError(t, err)
	assert.Subset(t, p.Shares, []string{"/etc", "/tmp", "/usr/share"})
	assert.NotContains(t, p.Shares, "/usr/share/doc")
	assert.NotContains(t, p.Shares, link)
}

func TestTheWorkingFolderNeverCoversTheGuestsOwn(t *testing.T) {
	for dir, shared := range map[string]bool{"/sys/class": false, "/proc": false, "/dev": false, "/run": false, "/dev/shm": true} {
		p, err := newPlan(Options{Dir: dir}, []string{"true"})
		require.NoError(t, err)
		assert.Equal(t, shared, slices.Contains(p.Shares, dir), dir)
	}
}

func TestHostsDoNotBreakIntoEachOthersLines(t *testing.T) {
	var shared bytes.Buffer
	outputs := newOutputs(&shared, nil, 2, true)
	write := func(host int, text string) {
		_, err := outputs[host].stdout.Write([]byte(text))
		require.NoError(t, err)
	}
	write(0, "one ")
	write(1, "other\nunfinished")
	write(0, "line\n")
	require.NoError(t, outputs[1].flush())
	assert.Equal(t, "other\none line\nunfinished", shared.String())

	shared.Reset()
	write(0, strings.Repeat("x", maxHeld))
	assert.Equal(t, maxHeld, shared.Len(), "an endless line is not held for ever")
}

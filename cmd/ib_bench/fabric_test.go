//go:build !race

package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/internal/launch"
	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
)

func TestFabricRanksTheLossyHostFirst(t *testing.T) {
	vmtest.Run(t, softroce.Options{Hosts: 3, Loss: []float64{0, 0.1, 0}, KeepGoing: true}, func(host int) {
		o := run(t, "fabric --size 16k --seconds 0.3 --min-gbits 1000")
		if host != 0 {
			return
		}
		t.Log(o.stdout)
		assert.Error(t, o.err)
		assert.Contains(t, o.stderr, "below --min-gbits 1000")
		assert.Contains(t, o.stdout, result.SoftwareWarning)
		assert.Regexp(t, `\n1\. +host1/rxe0:1 `, o.stdout)
	})
}

// trigger keeps what is written to it, and acts once that holds a word.
type trigger struct {
	bytes.Buffer
	word string
	act  func()
}

func (w *trigger) Write(text []byte) (int, error) {
	if bytes.Contains(text, []byte(w.word)) {
		w.act()
	}
	return w.Buffer.Write(text)
}

func TestFabricCarriesOnPastADeadRank(t *testing.T) {
	device, dir := rxetest.Device(t), t.TempDir()
	saved := filepath.Join(dir, "run.json")
	ctx, command := prepare(t, "fabric --size 16k --seconds 0.1 --device "+device+" --json "+saved)
	var stderr strings.Builder
	stdout := &trigger{word: "pairs 1", act: sync.OnceFunc(func() {
		pid, err := os.ReadFile(filepath.Join(dir, "pid2"))
		if assert.NoError(t, err) {
			assert.NoError(t, syscall.Kill(int(number(t, string(pid))), syscall.SIGKILL))
		}
	})}
	err := launch.Run(ctx, launch.Spec{
		Ranks: 3, Dir: dir, Stdout: stdout, Stderr: &stderr, Grace: time.Hour,
		Command: append([]string{"sh", "-c", `printf $$ >pid$IBEX_RANK; exec "$@"`, "sh"}, command...),
	})
	require.ErrorContains(t, err, "rank 2 was ended by SIGKILL", stderr.String())
	assert.Contains(t, stderr.String(), "1 of 3 ports are down or were lost")
	assert.Regexp(t, `\n1\. +\S+#2/`+device+`:1 +100% .*rank 2 stopped answering`, stdout.String())

	run, err := result.Read(saved)
	require.NoError(t, err)
	survivors := 0
	for _, r := range run.Records {
		if r.Test == result.PairTest && r.Gbits() > 0 && !strings.Contains(r.From+r.To, "#2/") {
			survivors++
		}
	}
	assert.Equal(t, 2, survivors, stdout.String())
}

//go:build !race

// A boot costs seconds, so these tests run in one pass only, and each asks much of its VM.

package softroce_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
)

func inVM(t *testing.T) softroce.Options {
	vmtest.Require(t)
	t.Parallel()
	return softroce.Options{Mode: softroce.ModeVM}
}

// Loss makes the device retry, and then one host's failure ends the other.
//
// ibv_rc_pingpong will not do here. It has no closing handshake, so when the
// last acknowledgement is lost, one end retries for ever against an absent peer.
func TestStockPerftestOnALossyWireUntilAHostFails(t *testing.T) {
	opts := inVM(t)
	if _, err := exec.LookPath("ib_write_bw"); err != nil {
		rxetest.Missing(t, "ib_write_bw (apt-get install perftest)")
	}
	var output bytes.Buffer
	opts.Hosts, opts.Dir, opts.Stdout, opts.Stderr = 2, t.TempDir(), &output, &output
	opts.MTU, opts.Loss, opts.Delay = []int{9000, 1500}, []float64{0.02}, []time.Duration{time.Millisecond}
	opts.Net = true // a second card must not displace the wire
	// Input as under nohup, which must read as empty.
	unreadable, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer unreadable.Close()
	opts.Stdin = unreadable
	// Host 1 learns through the shared folder that host 0 listens, on port 0x4853.
	const script = `
		if [ "$IBEX_RANK" = 0 ]; then
			cat
			(until grep -q :4853 /proc/net/tcp*; do sleep 0.1; done; touch listening) &
			"$@"
			exec sleep 6000
		fi
		until [ -e listening ]; do sleep 0.1; done
		"$@" "${IBEX_ROOT%:*}"
		echo retries $(cat /sys/class/infiniband/rxe0/ports/1/hw_counters/completer_retry_err)
		exit 3`
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	err = softroce.Run(ctx, opts, "sh", "-ec", script, "sh",
		"ib_write_bw", "-x", "1", "-F", "-m", "1024", "-s", "1024", "-n", "300", "-t", "8")
	require.NoError(t, ctx.Err(), output.String())
	exit := exitOf(t, err)
	assert.Equal(t, 1, exit.Host, output.String())
	assert.Equal(t, 3, exit.Code())
	assert.Regexp(t, "retries [1-9]", output.String())
}

func TestEverythingCarriesThroughToAVM(t *testing.T) { checkEverythingCarriesThrough(t, inVM(t)) }

func TestAFileThatIsNoProgramIsReportedByAVM(t *testing.T) {
	checkAFileThatIsNoProgramIsReported(t, inVM(t))
}

func TestAGuestPanicShowsTheConsole(t *testing.T) {
	opts := inVM(t)
	if os.Geteuid() != 0 {
		t.Skip("only root can make the guest's kernel panic")
	}
	// The first command makes sure that nothing but a guest is ever crashed.
	err := softroce.Run(t.Context(), opts, "sh", "-c", "test -d /run/softroce && echo c >/proc/sysrq-trigger")
	assert.ErrorContains(t, err, "Kernel panic - not syncing: sysrq triggered crash")
}

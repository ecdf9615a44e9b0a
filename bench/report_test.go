package bench

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/verbs"
)

func TestLinesKeepFiguresApartFromNotes(t *testing.T) {
	var out, notes strings.Builder
	report := Lines(&out, &notes)
	report.Setup(Setup{
		Ranks: 6, Links: map[string]int{"shm": 1, "rc": 2},
		Route: session.Route{Link: "rc", Reason: "another host", Path: "rxe0:1", Software: true},
	})
	report.Results(Result{Spec: mustParse(t, "lat:1k"), Value: 1.23456, Unit: "us"})
	before := reading{10, 20, verbs.Counters{"sent_pkts": 5, "rcvd_pkts": 9, "duplicate_request": 1, "other": 1}}
	after := reading{110, 22, verbs.Counters{"sent_pkts": 12, "rcvd_pkts": 3, "duplicate_request": 1, "other": 2}}
	report.Wire(after.since(before))

	assert.Equal(t, "lat:1024 1.235 us\n", out.String())
	assert.Equal(t, `# link:    rc
# why:     another host
# path:    rxe0:1
# note:    this device is software: its figures say nothing of an adapter's speed
# pairs:   2 on rc, 1 on shm; all run at once, and the figures are the slowest pair's
# memory:  plain Go slices
# payload: rank 0 sent 100 bytes and received 2
# packets: sent_pkts +7
# retries: duplicate_request +0
`, notes.String())
}

func TestASweepStopsAtItsLimit(t *testing.T) {
	var out strings.Builder
	sweep := Sweep{sizes: []int{8}, limit: -1}
	require.NoError(t, sweep.run(t.Context(), answerSelf(t), Table(&out)))
	assert.Regexp(t, `^# note: +stopped after .*, before 8 bytes.*\n$`, out.String())
}

package session_test

import (
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

type resources struct {
	Descriptors, SharedMappings int
	Pinned                      string
	Kernel                      verbs.Resources
}

func countResources(t require.TestingT, device string) (r resources) {
	runtime.GC() // Alloc memory is the collector's to reclaim
	fds, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	if device != "" {
		r.Kernel, err = verbs.ReadResources(device)
		require.NoError(t, err)
	}
	r.Descriptors, r.SharedMappings = len(fds), strings.Count(string(maps), "/memfd:")
	r.Pinned = string(regexp.MustCompile(`VmPin:.*`).Find(status))
	return r
}

func TestCyclesLeaveNothingBehind(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *session.Session){
		"Finalize": func(t *testing.T, s *session.Session) { require.NoError(t, s.Finalize(testContext(t))) },
		"Free":     func(_ *testing.T, s *session.Session) { s.Free() },
	} {
		t.Run(name, func(t *testing.T) {
			eachLink(t, func(t *testing.T, link string) {
				device := ""
				if link == "rc" {
					device = rxetest.Device(t)
				}
				j := newJob(t, link, 2)
				for _, r := range j.open(t) { // the job outlives its sessions
					require.NoError(t, r.session.Finalize(testContext(t)))
				}
				awaitNoSharedMappings(t)
				goroutines, before := goleak.IgnoreCurrent(), countResources(t, device)
				for range teardownCycles() {
					cycle(t, j, end)
				}
				require.EventuallyWithT(t, func(t *assert.CollectT) {
					assert.Equal(t, before, countResources(t, device))
				}, time.Minute, 10*time.Millisecond)
				goleak.VerifyNone(t, goroutines)
			})
		})
	}
}

// awaitNoSharedMappings waits out the garbage of earlier tests.
func awaitNoSharedMappings(t *testing.T) {
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Zero(t, countResources(t, "").SharedMappings)
	}, time.Minute, time.Millisecond)
}

func cycle(t *testing.T, j *job, end func(*testing.T, *session.Session)) {
	var ranks [2]rank
	for r := range ranks {
		options := j.Options
		options.Rank = r
		ranks[r] = world(t, must(session.Init(testContext(t), options))(t))
	}
	const size = 70_000
	a, b := ranks[0], ranks[1]
	in := make([]byte, size)
	must(b.Irecv(in, 0, 0))(t)
	must(a.Isend(fill(must(a.session.Alloc(size))(t), 1), 1, 0))(t)
	end(t, a.session)
	end(t, b.session)
	require.NoError(t, awaitDone(t, a.session))
	require.NoError(t, awaitDone(t, b.session))
	requirePattern(t, in, 1)
}

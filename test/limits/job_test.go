//go:build !race

package limits

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/launch"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// A test runs again in each process that it starts. This variable says in what part.
const (
	partVariable = "IBEX_TEST_PART"
	rankPart     = "rank"
	jailerPart   = "jailer"
)

func part() string { return os.Getenv(partVariable) }

func scaled(full, vm int) int {
	if rxetest.InVM() && os.Getenv("IBEX_TEST_FULL") == "" {
		return vm
	}
	return full
}

// job describes the processes of a test.
type job struct {
	ranks int
	links []string // by default, all
	env   []string
	// memlock, unless zero, puts the job in a jail with that limit.
	memlock uint64
}

// rank is one process's view of its job.
type rank struct {
	*session.Comm
	session *session.Session
	link    string
}

// run runs program on every rank, once for each link: rc under softroce, and the others on the host.
func (j job) run(t *testing.T, program func(*testing.T, context.Context, rank)) {
	if j.links == nil {
		j.links = []string{"shm", "tcp", "rc"}
	}
	for _, link := range j.links {
		if rxetest.InVM() && link != "rc" {
			continue
		}
		t.Run(link, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
			defer cancel()
			if link == "rc" {
				rxetest.Device(t)
			}
			switch {
			case part() == rankPart:
				play(ctx, t, link, program)
			case j.memlock == 0:
				j.launch(ctx, t, link)
			case part() == jailerPart:
				enterJail(t, j.memlock)
				j.launch(ctx, t, link)
			default:
				startJailer(ctx, t)
			}
		})
	}
}

// rerun is the command that runs t alone. Its path needs no access to the build folder.
func rerun(t *testing.T) []string {
	return []string{"/proc/self/exe", "-test.v", "-test.run=^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"}
}

func (j job) launch(ctx context.Context, t *testing.T, link string) {
	var output bytes.Buffer
	err := launch.Run(ctx, launch.Spec{
		Ranks: j.ranks, Command: rerun(t), Dir: "/", Stdout: &output, Stderr: &output,
		Env: append([]string{partVariable + "=" + rankPart, "IBEX_LINK=" + link}, j.env...),
	})
	t.Log(&output)
	require.NoError(t, err)
	require.Equal(t, j.ranks, strings.Count(output.String(), "--- PASS: "+t.Name()), "ranks that ran the test")
}

func play(ctx context.Context, t *testing.T, link string, program func(*testing.T, context.Context, rank)) {
	s, err := session.Init(ctx, session.Options{})
	require.NoError(t, err)
	world, err := s.World(ctx)
	require.NoError(t, err)
	program(t, ctx, rank{world, s, link})
	require.NoError(t, s.Finalize(ctx))
}

// pass sends a message to the next rank, and checks every byte of the previous one's.
func (r rank) pass(ctx context.Context, t *testing.T, out, in []byte, round int) {
	next, previous := (r.Rank()+1)%r.Size(), (r.Rank()+r.Size()-1)%r.Size()
	linktest.Fill(out, round*r.Size()+r.Rank())
	status, err := r.SendRecv(ctx, out, next, 0, in, previous, 0)
	require.NoError(t, err)
	require.Equal(t, len(in), status.Bytes)
	require.True(t, linktest.Filled(in, round*r.Size()+previous), "the bytes of round %d", round)
}

// mixedWork passes new buffers of many sizes round the ring, between collectives.
func (r rank) mixedWork(ctx context.Context, t *testing.T, rounds int) {
	for round := range rounds {
		size := []int{8, 1000, 20_000, 300_000}[round%4]
		r.pass(ctx, t, make([]byte, size), make([]byte, size), round)
		sum := []int{round}
		require.NoError(t, r.Allreduce(ctx, sum, sum, session.Sum))
		require.Equal(t, round*r.Size(), sum[0])
	}
}

package fabric

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/bench/result"
)

func TestEveryPairMeetsOnceEachWay(t *testing.T) {
	for n := 2; n <= 11; n++ {
		var ranks []int
		for i := range n {
			ranks = append(ranks, 3*i)
		}
		met := map[flow]int{}
		for _, s := range plan(0, ranks) {
			ends, targets := map[int]bool{}, map[int]bool{}
			for _, f := range s.flows {
				require.NotEqual(t, f.From, f.To)
				ends[f.From], ends[f.To], targets[f.To] = true, true, true
				if s.test == result.PairTest {
					met[f]++
				}
			}
			switch s.test {
			case result.PairTest:
				assert.Len(t, s.flows, n/2)
				assert.Len(t, ends, n/2*2, "the pairs of a round are disjoint")
			case bisectionTest:
				assert.Len(t, targets, n/2*2)
			case incastTest:
				assert.Len(t, targets, 1)
				assert.Len(t, ends, 1+min(n-1, maxFanIn))
			}
		}
		assert.Len(t, met, n*(n-1))
		for f, times := range met {
			assert.Equal(t, 1, times, f)
		}
	}
}

// madeUp returns a run on ports named "0", "1" and so on, with 4% of noise. A speed of 0 is a failure.
func madeUp(n int, gbits func(from, to int) float64) *result.Run {
	noise := rand.New(rand.NewPCG(1, 2))
	run := &result.Run{Fabric: &result.Fabric{}}
	for from := range n {
		run.Fabric.Ports = append(run.Fabric.Ports, result.Port{Name: strconv.Itoa(from)})
		for to := range n {
			r := result.Record{Test: result.PairTest, From: strconv.Itoa(from), To: strconv.Itoa(to), Error: "retries ran out"}
			if speed := gbits(from, to); speed > 0 {
				r.Error, r.Figures = "", map[result.Metric]float64{result.Bandwidth: speed * result.MBytesPerGbit * (1 - 0.04*noise.Float64())}
			}
			if from != to {
				run.Records = append(run.Records, r)
			}
		}
	}
	return run
}

func TestRanking(t *testing.T) {
	const every = -1
	type fault struct {
		from, to int
		gbits    float64
	}
	for name, c := range map[string]struct {
		hosts  int
		faults []fault
		want   []string
		reason string
	}{
		"healthy":             {16, nil, nil, ""},
		"all equally slow":    {4, []fault{{every, every, 1}}, nil, ""},
		"one of three":        {3, []fault{{2, every, 30}, {every, 2, 30}}, []string{"2"}, "good paths reach"},
		"sending only":        {3, []fault{{1, every, 50}}, []string{"1"}, "sends at"},
		"receiving only":      {8, []fault{{every, 5, 70}}, []string{"5"}, "receives at"},
		"two, worst first":    {8, []fault{{1, every, 50}, {every, 1, 50}, {6, every, 10}, {every, 6, 10}}, []string{"6", "1"}, ""},
		"unreachable":         {4, []fault{{3, every, 0}, {every, 3, 0}}, []string{"3"}, "3 of 3 paths failed: retries ran out"},
		"one path":            {8, []fault{{2, 4, 10}}, []string{"2", "4"}, "one end of the path from 2 to 4"},
		"one path of three":   {3, []fault{{0, 1, 0}}, []string{"0", "1"}, "retries ran out"},
		"a port, then a path": {8, []fault{{0, 1, 0}, {7, every, 20}}, []string{"7", "0", "1"}, "sends at"},
		"two hosts, no path":  {2, []fault{{every, every, 0}}, []string{"0", "1"}, "one end"},
	} {
		run := madeUp(c.hosts, func(from, to int) float64 {
			gbits := 100.0
			for _, f := range c.faults {
				if (f.from == every || f.from == from) && (f.to == every || f.to == to) {
					gbits = min(gbits, f.gbits)
				}
			}
			return gbits
		})
		suspects := rank(run.Fabric.Ports, run.Records)
		var got []string
		for _, s := range suspects {
			got = append(got, s.Port)
		}
		if assert.Equal(t, c.want, got, name) && got != nil {
			assert.Contains(t, suspects[0].Reason, c.reason, name)
		}
	}
}

func TestALostNodeAloneIsBlamedAndFailsTheRun(t *testing.T) {
	run := madeUp(4, func(_, to int) float64 { return []float64{100, 100, 0, 100}[to] })
	run.Fabric.Ports[2].Error = "gone"
	assert.Equal(t, []result.Suspect{{Port: "2", Shortfall: 100, Reason: "gone"}}, rank(run.Fabric.Ports, run.Records))
	assert.ErrorContains(t, verdict(run, 0), "1 of 4 ports")
	assert.ErrorContains(t, verdict(run, 0), "flows that failed: 3")
}

func TestMinGbits(t *testing.T) {
	run := madeUp(3, func(from, _ int) float64 { return []float64{100, 100, 50}[from] })
	assert.NoError(t, verdict(run, 45))
	assert.ErrorContains(t, verdict(run, 90), "below --min-gbits 90: 2")
}

func TestRailsKeepADownPortAndDropAnUncabledOne(t *testing.T) {
	host := func(name string, troubles ...string) reply {
		r := reply{Host: name}
		for i, trouble := range troubles {
			r.Ports = append(r.Ports, result.Port{Device: "mlx5_" + strconv.Itoa(i) + ":1", Error: trouble})
		}
		return r
	}
	rails, notes := arrange(
		[]reply{host("a", "", "down", ""), host("b", "down", "down", ""), host("c", "", "down", ""), host("c", "", "down"), {}},
		[]error{4: errors.New("gone")})
	require.Len(t, rails, 3)
	assert.Equal(t, []int{0, 2, 3}, usable(rails[0]))
	assert.Equal(t, &result.Port{Name: "b/mlx5_0:1", Rank: 1, Host: "b", Device: "mlx5_0:1", Error: "down"}, rails[0][1])
	assert.Equal(t, "c#3/mlx5_0:1", rails[0][3].Name)
	assert.Equal(t, "gone", rails[0][4].Error)
	assert.Empty(t, rails[1])
	assert.Len(t, notes, 1)
	assert.Contains(t, rails[2][3].Error, "only 2 of")
}

package bench

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Sweep measures several workloads at each of several sizes.
type Sweep struct {
	// Percentiles adds to each lat a pass in which every round trip is timed.
	Percentiles bool

	tests []string
	sizes []int
	span  time.Duration
	limit time.Duration // if not 0, after which no further size is begun
}

var (
	pairTests       = []string{"lat", "bw", "bibw", "rate"}
	collectiveTests = []string{"allreduce", "bcast", "allgather", "alltoall"}
	sweepTests      = slices.Concat(pairTests, collectiveTests)
	testAliases     = map[string][]string{
		"latency": {"lat"}, "bandwidth": {"bw"}, "mbw_mr": {"rate"}, "collectives": collectiveTests, "all": sweepTests,
	}
)

// QuickSweep is a first look at a link. It takes a few seconds.
func QuickSweep() Sweep {
	return Sweep{
		tests: []string{"lat", "bw", "rate"},
		sizes: []int{8, 64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20},
		span:  80 * time.Millisecond,
		limit: 8 * time.Second,
	}
}

// ParseSweep reads the names of tests, a list for [ParseSizes], and the seconds
// behind each figure. With no names, it takes the tests between pairs.
func ParseSweep(names []string, sizes, seconds string) (s Sweep, err error) {
	s.Percentiles = true
	if s.sizes, err = ParseSizes(sizes); err != nil {
		return Sweep{}, err
	}
	if s.span, err = ParseSeconds(seconds); err != nil {
		return Sweep{}, err
	}
	for _, name := range splitList(strings.ToLower(strings.Join(names, " "))) {
		tests := []string{strings.TrimPrefix(name, "osu_")}
		if aliased, ok := testAliases[tests[0]]; ok {
			tests = aliased
		}
		for _, test := range tests {
			if !slices.Contains(sweepTests, test) {
				return Sweep{}, fmt.Errorf("%q is no test by size; there are %s, collectives and all", name, strings.Join(sweepTests, ", "))
			}
			if !slices.Contains(s.tests, test) {
				s.tests = append(s.tests, test)
			}
		}
	}
	if len(s.tests) == 0 {
		s.tests = pairTests
	}
	for _, spec := range s.specs() {
		if _, err := ParseSpec(spec.String()); err != nil {
			return Sweep{}, err
		}
	}
	return s, nil
}

func (s Sweep) describe() (string, time.Duration) { return "sweep", s.span }

func (s Sweep) specs() (specs []Spec) {
	for _, size := range s.sizes {
		for _, test := range s.tests {
			specs = append(specs, Spec{findWorkload(test), size})
		}
	}
	return specs
}

func (s Sweep) run(ctx context.Context, p *pair, report Report) error {
	start := time.Now()
	for i, size := range s.sizes {
		elapsed, err := p.slowest(ctx, time.Since(start))
		if err != nil {
			return err
		}
		if s.limit != 0 && elapsed > s.limit {
			report.Note(fmt.Sprintf("stopped after %v, before %d bytes; ib_bench sweep measures any size", s.limit, size))
			break
		}
		report.Progress(i, len(s.sizes), strconv.Itoa(size)+" bytes")
		row, err := s.measureRow(ctx, p, size)
		if err != nil {
			return err
		}
		report.Results(row...)
	}
	return nil
}

func (s Sweep) measureRow(ctx context.Context, p *pair, size int) (row []Result, err error) {
	timings := map[string]timing{}
	for _, test := range s.tests {
		spec, traffic := Spec{findWorkload(test), size}, test
		if test == "rate" {
			traffic = "bw" // one measurement gives both
		}
		t, measured := timings[traffic]
		if !measured {
			if t, err = spec.measure(ctx, p, s.span); err != nil {
				return nil, err
			}
			timings[traffic] = t
		}
		r := spec.result(t)
		if test == "lat" && s.Percentiles {
			if err := p.addPercentiles(ctx, &r.Record, batches*t.rounds); err != nil {
				return nil, fmt.Errorf("%s: %w", spec, err)
			}
		}
		row = append(row, r)
	}
	return row, nil
}

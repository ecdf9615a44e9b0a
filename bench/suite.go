package bench

import (
	"context"
	"fmt"
	"time"
)

// A Suite is a series of measurements that every rank of a job runs.
type Suite interface {
	// specs lists all that run may measure.
	specs() []Spec
	run(ctx context.Context, p *pair, report Report) error
}

// Workloads measures each of its specs in turn.
type Workloads struct {
	Specs []Spec
	// Span is about how long the batches behind one figure last.
	Span time.Duration
}

// ParseWorkloads reads SECONDS and any number of NAME:ARG.
func ParseWorkloads(seconds string, specs []string) (w Workloads, err error) {
	if w.Span, err = ParseSeconds(seconds); err != nil {
		return Workloads{}, err
	}
	w.Specs = make([]Spec, len(specs))
	for i, text := range specs {
		if w.Specs[i], err = ParseSpec(text); err != nil {
			return Workloads{}, err
		}
	}
	return w, nil
}

func (w Workloads) specs() []Spec { return w.Specs }

func (w Workloads) run(ctx context.Context, p *pair, report Report) error {
	for _, spec := range w.Specs {
		t, err := spec.measure(ctx, p, w.Span)
		if err != nil {
			return err
		}
		report.Results(spec.result(t))
	}
	return nil
}

// Sweep measures latency, bandwidth and message rate at each of several sizes.
type Sweep struct {
	sizes []int
	span  time.Duration
	limit time.Duration // after which no further size is begun
}

// QuickSweep is a first look at a link. It takes a few seconds.
func QuickSweep() Sweep {
	return Sweep{
		sizes: []int{8, 64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20},
		span:  80 * time.Millisecond,
		limit: 8 * time.Second,
	}
}

func sweepRow(size int) (lat, bw, rate Spec) {
	return Spec{findWorkload("lat"), size}, Spec{findWorkload("bw"), size}, Spec{findWorkload("rate"), size}
}

func (s Sweep) specs() []Spec {
	var specs []Spec
	for _, size := range s.sizes {
		lat, bw, _ := sweepRow(size)
		specs = append(specs, lat, bw)
	}
	return specs
}

func (s Sweep) run(ctx context.Context, p *pair, report Report) error {
	start := time.Now()
	for _, size := range s.sizes {
		elapsed, err := p.slowest(ctx, time.Since(start))
		if err != nil {
			return err
		}
		if elapsed > s.limit {
			report.Note(fmt.Sprintf("stopped after %v, before %d bytes; ib_bench workloads measures any size", s.limit, size))
			break
		}
		lat, bw, rate := sweepRow(size)
		bounce, err := lat.measure(ctx, p, s.span)
		if err != nil {
			return err
		}
		stream, err := bw.measure(ctx, p, s.span)
		if err != nil {
			return err
		}
		report.Results(lat.result(bounce), bw.result(stream), rate.result(stream))
	}
	return nil
}

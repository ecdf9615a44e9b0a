package bench

import (
	"context"
	"time"
)

// A Suite is a series of measurements that every rank of a job runs.
type Suite interface {
	// describe names the suite, and gives the time behind each figure.
	describe() (command string, span time.Duration)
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

func (w Workloads) describe() (string, time.Duration) { return "workloads", w.Span }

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

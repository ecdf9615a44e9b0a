package fabric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/ibex-rdma/ibex/bench"
	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/session"
)

// The director is rank 0's account of the test.
type director struct {
	Test
	control *session.Comm
	out     *bench.Console
	run     *result.Run
	lost    []error                // by rank; a rank that once failed to reply is not asked again
	rails   []map[int]*result.Port // the ports under test, by rail and rank
}

func newDirector(t Test, control *session.Comm, out *bench.Console) *director {
	run := result.NewRun("fabric")
	run.Link, run.Fabric = "rc", &result.Fabric{}
	run.Settings = map[string]string{"ranks": strconv.Itoa(control.Size()), "time per figure": t.Span.String()}
	if t.MinGbits > 0 {
		run.Settings["least Gb/s of a pair"] = fmt.Sprint(t.MinGbits)
	}
	return &director{Test: t, control: control, out: out, run: run, lost: make([]error, control.Size())}
}

func (d *director) direct(ctx context.Context) error {
	var notes []string
	d.rails, notes = arrange(d.askAll(ctx, order{}), d.lost)
	var steps []step
	for rail, ports := range d.rails {
		steps = append(steps, plan(rail, usable(ports))...)
		for _, p := range ports {
			d.run.Software = d.run.Software || p.Software
		}
	}
	d.run.Notes = notes
	d.printSetup(len(steps))
	for i, s := range steps {
		d.out.Progress(i, len(steps), s.title)
		records := d.measure(ctx, i, s)
		if ctx.Err() != nil {
			d.run.Notes = append(d.run.Notes, fmt.Sprintf("the run ended after %d of %d steps: %v", i, len(steps), context.Cause(ctx)))
			break
		}
		d.printStep(s, records)
		d.keep(s, records)
	}
	d.closeAccounts(ctx)
	d.run.Fabric.Suspects = rank(d.run.Fabric.Ports, d.run.Records)
	d.printSuspects()
	return errors.Join(context.Cause(ctx), verdict(d.run, d.MinGbits), d.Outputs.Save(d.run))
}

// ask gives ranks their orders, all at once, and returns the replies by rank.
func (d *director) ask(ctx context.Context, orders map[int]order) []reply {
	limited, cancel := context.WithTimeout(ctx, d.Span+2*d.Patience)
	defer cancel()
	replies := make([]reply, len(d.lost))
	var asking sync.WaitGroup
	for rank, o := range orders {
		if d.lost[rank] != nil {
			continue
		}
		asking.Go(func() {
			err := send(limited, d.control, rank, orderTag, o)
			if err == nil {
				replies[rank], err = receive[reply](limited, d.control, rank, replyTag)
			}
			if err != nil && ctx.Err() == nil {
				d.lost[rank] = fmt.Errorf("rank %d stopped answering: %w", rank, err)
			}
		})
	}
	asking.Wait()
	return replies
}

func (d *director) askAll(ctx context.Context, o order) []reply {
	orders := map[int]order{}
	for rank := range d.lost {
		orders[rank] = o
	}
	return d.ask(ctx, orders)
}

// dismiss tries lost ranks too, as one may only have been slow.
func (d *director) dismiss(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, partingTime)
	defer cancel()
	var sending sync.WaitGroup
	for rank := range d.lost {
		sending.Go(func() { _ = send(ctx, d.control, rank, orderTag, order{Dismiss: true}) })
	}
	sending.Wait()
}

// measure runs those flows of a step whose ends are alive, and returns a record of each.
func (d *director) measure(ctx context.Context, number int, s step) (records []result.Record) {
	flows := slices.DeleteFunc(slices.Clone(s.flows), func(f flow) bool { return d.lost[f.From] != nil || d.lost[f.To] != nil })
	orders := map[int]order{}
	for _, f := range flows {
		for _, rank := range []int{f.From, f.To} {
			orders[rank] = order{
				Step: number, Rail: s.rail, Flows: append(orders[rank].Flows, f), Size: d.Size, Span: d.Span, Patience: d.Patience,
			}
		}
	}
	replies := d.ask(ctx, orders)
	if ctx.Err() != nil {
		return nil
	}
	for _, f := range flows {
		var r result.Record
		if err := cmp.Or(d.lost[f.From], d.lost[f.To]); err != nil {
			r.Error = err.Error()
		} else {
			at := func(rank int) result.Record { return replies[rank].Records[slices.Index(orders[rank].Flows, f)] }
			if r = at(f.To); r.Error == "" && at(f.From).Error != "" {
				r = at(f.From)
			}
		}
		r.Case = result.Case{Test: s.test, Bytes: d.Size, From: d.rails[s.rail][f.From].Name, To: d.rails[s.rail][f.To].Name}
		records = append(records, r)
	}
	return records
}

// keep adds a step's flows to the run, and their total where they compete.
func (d *director) keep(s step, records []result.Record) {
	d.run.Records = append(d.run.Records, records...)
	sum := total(records)
	if s.test == result.PairTest || sum.Operations == 0 {
		return
	}
	sum.Test = s.test + "-total"
	if sum.To = records[0].To; s.test == bisectionTest {
		sum.To = "rail " + strconv.Itoa(s.rail)
	}
	d.run.Records = append(d.run.Records, sum)
}

// total divides by the longest flow's time, so that flows which only partly overlapped do not inflate it.
func total(records []result.Record) (sum result.Record) {
	for _, r := range records {
		sum.Bytes, sum.Operations, sum.Seconds = r.Bytes, sum.Operations+r.Operations, max(sum.Seconds, r.Seconds)
	}
	if sum.Operations > 0 {
		sum.Derive(result.Bandwidth)
	}
	return sum
}

// closeAccounts lists the ports in the run, with their retries and who was lost.
func (d *director) closeAccounts(ctx context.Context) {
	replies := d.askAll(ctx, order{})
	for rail, ports := range d.rails {
		for rank, r := range replies {
			p := ports[rank]
			if p == nil {
				continue
			}
			if rail < len(r.Ports) {
				p.Retries = r.Ports[rail].Retries
			}
			if d.lost[rank] != nil {
				p.Error = d.lost[rank].Error()
			}
			d.run.Fabric.Ports = append(d.run.Fabric.Ports, *p)
		}
	}
}

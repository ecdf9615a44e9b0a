package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// A meet gives contenders turns until each has enough figures.
type meet struct {
	link    string
	field   []contender
	samples []sample
}

// goal is how many figures each contender owes, in each of how many placements.
// With no places, the placement is ignored.
type goal struct{ rounds, places int }

func measure(link string, specs []string) ([]sample, error) {
	field, err := contenders(link)
	if err != nil {
		return nil, err
	}
	if *against != "" {
		field = filter(field, func(c contender) bool { return c.name == ibex || slices.Contains(strings.Split(*against, ";"), c.name) })
	}
	m, start := &meet{link: link, field: field}, time.Now()
	unplaced := specs
	if *places > 0 {
		m.run(specs, goal{*rounds, *places}, func() bool { return time.Since(start) < *budget })
		// Where the contenders never met in one placement, figures from any are better than none.
		unplaced = m.open(specs, goal{1, 1})
		m.samples = filter(m.samples, func(s sample) bool { return !slices.Contains(unplaced, s.Spec) })
	}
	m.run(unplaced, goal{rounds: *rounds}, func() bool { return true })
	log.Printf("%s on %d ranks took %.0f s", link, *ranks, time.Since(start).Seconds())
	slices.SortStableFunc(m.samples, func(a, b sample) int { return slices.Index(specs, a.Spec) - slices.Index(specs, b.Spec) })
	if slices.ContainsFunc(m.samples, func(s sample) bool { return isOurs(s.Who) && s.Failure != "" }) {
		err = errors.New("ibex did not finish every workload")
	}
	return m.samples, err
}

func (m *meet) run(specs []string, g goal, inTime func() bool) {
	for open := specs; len(open) > 0; open = m.open(specs, g) {
		for _, group := range launches(open) {
			for _, c := range m.field {
				if !inTime() {
					return
				}
				m.turn(c, group, g)
			}
		}
	}
}

// launches groups the workloads that share a start-up. Those with threads stand
// apart, so that the others run without MPI's locks.
func launches(specs []string) [][]string {
	threaded := func(spec string) bool { return workloadOf(spec) == "threads" || workloadOf(spec) == "busy" }
	return slices.Concat(
		slices.Collect(slices.Chunk(filter(specs, func(spec string) bool { return !threaded(spec) }), max(*together, 1))),
		slices.Collect(slices.Chunk(filter(specs, threaded), 1)))
}

// owes reports whether a contender has yet to give a figure in a placement. A
// stall may be chance, so it is excused only after a second one.
func (m *meet) owes(c contender, spec string, place placement, rounds int) bool {
	figures, failures := 0, 0
	for _, s := range m.samples {
		switch {
		case s.Who != c.name || s.Spec != spec:
		case s.Failure != "":
			failures++
		case s.Place == place:
			figures++
		}
	}
	return c.runs(workloadOf(spec)) && figures < rounds && failures < min(2, rounds)
}

// open returns the specs that are short of a goal.
func (m *meet) open(specs []string, g goal) []string {
	return filter(specs, func(spec string) bool {
		done := filter([]placement{anywhere, near, far}, func(place placement) bool {
			return !slices.ContainsFunc(m.field, func(c contender) bool { return m.owes(c, spec, place, g.rounds) })
		})
		return !slices.Contains(done, anywhere) && (g.places == 0 || len(done) < g.places)
	})
}

func (g goal) currentPlace() placement {
	if g.places == 0 {
		return anywhere
	}
	return findPlacement()
}

// turn launches a contender once. If the cores move meanwhile, its figures are dropped.
func (m *meet) turn(c contender, group []string, g goal) {
	place := g.currentPlace()
	specs := filter(group, func(spec string) bool { return m.owes(c, spec, place, g.rounds) })
	if len(specs) == 0 {
		return
	}
	samples := c.launch(specs)
	stayed := g.currentPlace() == place
	for _, s := range samples {
		if s.Link, s.Ranks, s.Who, s.Place = m.link, *ranks, c.name, place; stayed || s.Failure != "" {
			m.samples = append(m.samples, s)
		}
	}
}

// launch returns a figure for each of specs, as far as the first failure.
func (c contender) launch(specs []string) (samples []sample) {
	ctx, cutOff := context.WithCancel(context.Background())
	defer cutOff()
	watchdog := time.AfterFunc(*startUp+*limit, cutOff)
	defer watchdog.Stop()

	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, c.command[0], slices.Concat(c.command[1:], []string{*seconds}, specs)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"), &complaints
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 3*time.Second
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return []sample{{Spec: specs[0], Failure: fmt.Sprintf("did not start (%v)", err)}}
	}
	for lines := bufio.NewScanner(out); lines.Scan(); {
		var s sample
		if _, err := fmt.Sscan(lines.Text(), &s.Spec, &s.Value, &s.Unit); err == nil && slices.Contains(specs, s.Spec) {
			samples = append(samples, s)
			watchdog.Reset(*limit)
		}
	}
	err = cmd.Wait()
	if len(samples) >= len(specs) {
		return samples
	}
	missing := sample{Spec: specs[len(samples)], Failure: fmt.Sprint("was cut off after ", *limit)}
	if ctx.Err() == nil {
		missing.Failure = "failed"
		log.Printf("%v\n%.600s", err, complaints.String())
	}
	log.Printf("%s %s on %s", c.name, missing.Failure, missing.Spec)
	return append(samples, missing)
}

package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"

	"github.com/ibex-rdma/ibex/session"
)

// minPool is large enough for the Go allocator to start it on a page.
const minPool = 64 << 10

// runRank is one rank's part of a job.
func (j Job) runRank(ctx context.Context, s *session.Session, world *session.Comm, suite Suite, report Report) (err error) {
	size, err := footprint(suite.specs(), world.Size())
	if err != nil {
		return err
	}
	pool, err := j.newPool(s, size)
	if err != nil {
		return err
	}
	p, err := newPair(ctx, world, pool)
	if err != nil {
		return err
	}
	setup, err := j.survey(ctx, p)
	if err != nil {
		return err
	}
	report.Setup(setup)

	if j.CPUProfile != "" {
		stop, startErr := startProfile(fmt.Sprintf("%s.%d.pprof", j.CPUProfile, world.Rank()))
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	if world.Rank() != 0 || setup.Route.Link != "rc" {
		return suite.run(ctx, p, report)
	}

	before, beforeErr := readWire(s, setup.Route)
	if err := suite.run(ctx, p, report); err != nil {
		return err
	}
	after, afterErr := readWire(s, setup.Route)
	if err := cmp.Or(beforeErr, afterErr); err != nil {
		report.Note("no device counters: " + err.Error())
	} else {
		report.Wire(after.since(before))
	}
	return nil
}

func (j Job) newPool(s *session.Session, size int) ([]byte, error) {
	size = max(size, minPool)
	if !j.Alloc {
		return touch(make([]byte, size)), nil
	}
	pool, err := s.Alloc(size)
	return touch(pool), err
}

// touch writes all pages of a pool, so that no measurement takes their faults or
// reads the kernel's shared page of zeros.
func touch(pool []byte) []byte {
	for filled := copy(pool, []byte{1}); filled < len(pool); {
		filled += copy(pool[filled:], pool[:filled])
	}
	return pool
}

// survey connects the pairs. Only rank 0 learns of them all.
func (j Job) survey(ctx context.Context, p *pair) (Setup, error) {
	route, err := p.comm.Route(ctx, p.peer)
	if err != nil {
		return Setup{}, err
	}
	links := map[string]int{route.Link: 1}
	if err := p.gather(ctx, []byte(route.Link), func(link []byte) { links[string(link)]++ }); err != nil {
		return Setup{}, err
	}
	for link := range links {
		links[link] /= 2 // both ends named it
	}
	return Setup{Ranks: p.comm.Size(), Route: route, Links: links, Alloc: j.Alloc}, nil
}

func startProfile(path string) (stop func() error, err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, fmt.Errorf("CPU profile: %w", err)
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}

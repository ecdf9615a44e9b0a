package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ibex-rdma/ibex/session"
)

// dead is the rank that is killed. Ranks 0 and 1 survive it.
const dead = 2

// scene is a job that is about to lose a rank.
type scene struct {
	t      testing.TB
	ctx    context.Context
	ranks  []rank
	victim child
	doomed []func() error // each waits for a call that needs the victim
}

func (s *scene) doom(call func() error) { s.doomed = append(s.doomed, background(call)) }

func (s *scene) doomReceive(r rank) {
	s.doom(func() error { return errorOf(r.Recv(s.ctx, nil, dead, 0)) })
}

// A phase has the victim play a role, and returns from arrange when it is in that phase.
type phase struct {
	role    string
	arrange func(*scene)
}

var phases = map[string]phase{
	"before the handshake": {"idle", awaitingAnAnswer},
	"in the handshake": {"idle", func(s *scene) {
		awaitingAnAnswer(s)
		s.victim.signal(s.t, syscall.SIGCONT)
	}},
	"silent":     {"idle", onlyReceiving},
	"eager":      {"relay small", relaying(small)},
	"rendezvous": {"relay large", relaying(large)},
	"collective": {"sum", summing},
	"Finalize":   {"finalize", finalizing},
}

func awaitingAnAnswer(s *scene) {
	s.victim.line(s.t)
	s.victim.stop(s.t)
	s.doomReceive(s.ranks[0])
	s.doom(func() error { return s.ranks[1].SendSync(s.ctx, nil, dead, 0) })
}

// onlyReceiving puts nothing on any link that could fail. Rank 1 has not even named the victim.
func onlyReceiving(s *scene) {
	s.victim.line(s.t)
	must(s.ranks[0].Route(s.ctx, dead))(s.t)
	s.doomReceive(s.ranks[0])

	others := must(s.ranks[1].Group().Exclude(0))(s.t)
	two := must(s.ranks[1].session.NewComm(s.ctx, others, "two", nil))(s.t)
	s.doom(func() error {
		_, err := two.Recv(s.ctx, nil, session.AnySource, session.AnyTag)
		if lost, ok := errors.AsType[*session.PeerError](err); ok && lost.Rank == 1 {
			return &session.PeerError{Rank: dead, Err: lost.Err} // its rank in the world
		}
		return fmt.Errorf("a wildcard receive did not blame its only source: %s", fmt.Sprint(err))
	})
}

func relaying(size int) func(*scene) {
	return func(s *scene) {
		flowing := make(chan struct{})
		flows := sync.OnceFunc(func() { close(flowing) })
		s.doom(func() error {
			defer flows()
			return receiveAll(s.ctx, s.ranks[0].Comm, size, dead, flows)
		})
		s.doom(func() error { return sendAll(s.ctx, s.ranks[1].Comm, size, dead) })
		s.victim.line(s.t)
		<-flowing
	}
}

func summing(s *scene) {
	for _, r := range s.ranks {
		s.doom(func() (err error) {
			for err == nil {
				err = sum(s.ctx, r.Comm)
			}
			return err
		})
	}
	s.victim.line(s.t)
}

func finalizing(s *scene) {
	for _, r := range s.ranks {
		must(r.Probe(s.ctx, dead, 1))(s.t)
		s.doomReceive(r)
	}
	s.victim.line(s.t)
}

// stage brings a new job to a random moment of the phase.
func (p phase) stage(t testing.TB, link string) *scene {
	j := newJob(t, link, dead+1)
	s := &scene{t: t, ctx: patient(t), victim: j.spawn(t, p.role), ranks: j.open(t)}
	p.arrange(s)
	time.Sleep(rand.N(slowed(3 * time.Millisecond)))
	return s
}

// kill returns once every call that needed the victim has blamed it.
func (s *scene) kill() {
	s.victim.signal(s.t, syscall.SIGKILL)
	for _, wait := range s.doomed {
		requireBlames(s.t, wait(), dead)
	}
}

// carryOn has the survivors use their old communicator, and a new one.
func (s *scene) carryOn() {
	var survivors errgroup.Group
	for _, r := range s.ranks {
		requireBlames(s.t, r.SendSync(s.ctx, nil, dead, 0), dead)
		living := must(r.session.NewComm(s.ctx, must(r.Group().Exclude(dead))(s.t), "living", nil))(s.t)
		survivors.Go(func() error {
			return errors.Join(swap(s.ctx, r.Comm, 1-r.Rank(), large, 1), sum(s.ctx, living))
		})
	}
	require.NoError(s.t, survivors.Wait())
	for _, r := range s.ranks {
		if err := r.session.Finalize(s.ctx); err != nil { // it may have sent the victim something
			requireBlames(s.t, err, dead)
		}
	}
}

func TestKilledPeerFailsOnlyWhatNeedsIt(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		for name, p := range phases {
			t.Run(name, func(t *testing.T) {
				s := p.stage(t, link)
				s.kill()
				s.carryOn()
			})
		}
	})
}

// Rank 0's Finalize awaits a receive, and rank 1's an acknowledgement.
func TestFinalizeOutlivesThePeerThatItAwaits(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		phase{"idle", func(s *scene) {
			for _, r := range s.ranks {
				must(r.Route(s.ctx, dead))(t)
			}
			s.victim.stop(t)
			for i, size := range []int{large, small} {
				must(s.ranks[i].Isend(make([]byte, size), dead, 0))(t)
				s.doom(func() error { return s.ranks[i].session.Finalize(s.ctx) })
			}
		}}.stage(t, link).kill()
	})
}

// BenchmarkDetection times a SIGKILL until the last call has failed. Give it a count: -benchtime 20x.
func BenchmarkDetection(b *testing.B) {
	for _, link := range links() {
		for _, name := range slices.Sorted(maps.Keys(phases)) {
			b.Run(link+"/"+name, func(b *testing.B) {
				var times []time.Duration
				for b.Loop() {
					s := phases[name].stage(b, link)
					killed := time.Now()
					s.kill()
					times = append(times, time.Since(killed))
					s.carryOn()
				}
				slices.Sort(times)
				b.ReportMetric(0, "ns/op") // mostly the start of a process
				b.ReportMetric(times[len(times)/2].Seconds()*1e3, "median-ms")
				b.ReportMetric(times[len(times)-1].Seconds()*1e3, "worst-ms")
			})
		}
	}
}

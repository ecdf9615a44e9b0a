package rndv

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
)

// worker is one goroutine of a program that makes random calls on one context.
type worker struct {
	*scenario
	*rand.Rand
	context *Context
	family  int

	requests []Ref
	actions  []*action // by request
}

func (w *worker) oneIn(n int) bool { return w.IntN(n) == 0 }

// moment draws a time on the scale of the network's delays.
func (w *worker) moment() time.Duration {
	return time.Duration(w.Int64N(int64(w.pace) << w.IntN(5)))
}

func (w *worker) soon() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), w.moment())
}

// largest is the size of the largest message.
func (s *scenario) largest() int { return 4 * s.cfg.MaxFrame }

func (w *worker) size() int {
	switch w.IntN(6) {
	case 0:
		return w.cfg.MaxFrame - 18 + w.IntN(5) // around what a frame holds
	case 1, 2:
		return idSize + w.IntN(w.largest()-idSize)
	}
	return idSize + w.IntN(100)
}

func (w *worker) sendSpec() Spec {
	kind := []Kind{Send, Send, SendSync}[w.IntN(3)]
	return Spec{Kind: kind, Buf: make([]byte, w.size()), Rank: w.IntN(len(w.members)), Tag: w.IntN(3)}
}

func (w *worker) recvSpec() Spec {
	s := Spec{Kind: Recv, Rank: w.IntN(len(w.members)), Tag: w.IntN(3)}
	if w.oneIn(2) {
		s.Rank = AnySource
	}
	if w.oneIn(2) {
		s.Tag = AnyTag
	}
	size := w.largest()
	if w.oneIn(4) {
		size = w.size()
	}
	s.Buf = make([]byte, size)
	return s
}

func (w *worker) anySpec() Spec {
	if w.oneIn(2) {
		return w.sendSpec()
	}
	return w.recvSpec()
}

func (w *worker) record(s Spec) *action { return w.model.begin(w.context.rank, w.family, s) }

func (w *worker) end(a *action, status Status, err error) {
	status.Err = err
	w.judge(w.context.rank, a.Rank, err)
	w.model.end(a, status)
}

func (w *worker) run(steps int) {
	moves := []func(){
		w.block, w.block, w.launch, w.launch, w.launch, w.launch, w.cancel, w.cancel,
		w.collect, w.collectTogether, w.detach, w.probe, w.repeat, w.exchange,
	}
	for range steps {
		if w.oneIn(2) {
			time.Sleep(w.moment() / 4)
		}
		moves[w.IntN(len(moves))]()
	}
	if w.oneIn(12) {
		w.flood()
	}
	for i, r := range w.requests {
		if !w.actions[i].Kind.sends() {
			assert.NoError(w.t, Cancel(r))
		}
	}
	statuses := make([]Status, len(w.requests))
	_, _ = All(context.Background(), w.requests, statuses, Wait)
	for i, a := range w.actions {
		w.end(a, statuses[i], statuses[i].Err)
	}
}

func (w *worker) do(ctx context.Context, s Spec) error {
	a := w.record(s)
	var status Status
	err := w.context.Do(ctx, &s, &status)
	w.end(a, status, err)
	return err
}

func (w *worker) block() {
	ctx, stop := w.soon()
	defer stop()
	s := w.anySpec()
	if s.Kind.sends() && w.oneIn(6) {
		ctx = context.Background()
	}
	_ = w.do(ctx, s)
}

func (w *worker) launch() { w.launchSpec(w.anySpec()) }

func (w *worker) launchSpec(s Spec) {
	a := w.record(s)
	r, err := w.context.Start(&s)
	if err != nil {
		w.end(a, EmptyStatus(), err)
		return
	}
	a.placed = w.model.tick()
	w.requests, w.actions = append(w.requests, r), append(w.actions, a)
}

// flood outruns the tags for which a peer keeps queues, and on huge frames its credit.
func (w *worker) flood() {
	rank, spread := w.IntN(len(w.members)), w.IntN(2)
	for i := range 80 {
		w.launchSpec(Spec{Kind: Send, Buf: make([]byte, w.cfg.MaxFrame-64), Rank: rank, Tag: i * spread})
	}
}

func (w *worker) take(i int) (Ref, *action) {
	r, a := w.requests[i], w.actions[i]
	w.requests, w.actions = slices.Delete(w.requests, i, i+1), slices.Delete(w.actions, i, i+1)
	return r, a
}

func (w *worker) cancel() {
	if len(w.requests) == 0 {
		return
	}
	r, a := w.take(w.IntN(len(w.requests)))
	assert.NoError(w.t, Cancel(r))
	if w.oneIn(2) {
		<-Done(r)
	}
	status := wait(r)
	w.end(a, status, status.Err)
}

func (w *worker) collect() {
	ctx, stop := w.soon()
	defer stop()
	if i, status, _, _ := Any(ctx, w.requests, []Mode{Wait, Test}[w.IntN(2)]); i != Undefined {
		_, a := w.take(i)
		w.end(a, status, status.Err)
	}
}

// collectTogether has several goroutines wait for one request. At most one gets its status.
func (w *worker) collectTogether() {
	if len(w.requests) == 0 {
		return
	}
	i := w.IntN(len(w.requests))
	r, got := w.requests[i], make(chan Status, 3)
	var waiting sync.WaitGroup
	for range cap(got) {
		ctx, stop := w.soon()
		waiting.Go(func() {
			defer stop()
			var status Status
			if completed, err := One(ctx, r, Wait, &status); completed && !errors.Is(err, ErrStale) {
				got <- status
			}
		})
	}
	waiting.Wait()
	if assert.LessOrEqual(w.t, len(got), 1, "completions of one request") && len(got) == 1 {
		_, a := w.take(i)
		status := <-got
		w.end(a, status, status.Err)
	}
}

func (w *worker) detach() {
	if i := slices.IndexFunc(w.actions, func(a *action) bool { return a.Kind.sends() }); i >= 0 {
		r, a := w.take(i)
		a.unseen = true
		assert.NoError(w.t, Free(r))
	}
}

func (w *worker) probe() {
	ctx, stop := w.soon()
	defer stop()
	s := w.recvSpec()
	a := w.record(s)
	pattern := Spec{Kind: []Kind{Probe, MatchOnly}[w.IntN(2)], Rank: s.Rank, Tag: s.Tag}
	taken, seen, found, err := w.context.Probe(ctx, pattern, w.oneIn(2))
	if !found || pattern.Kind == Probe {
		w.end(a, Status{Canceled: true}, err)
		return
	}
	a.placed = w.model.tick()
	time.Sleep(w.moment() / 4)
	status, err := Receive(ctx, taken, s.Buf)
	if err == nil {
		assert.Equal(w.t, seen, status)
	} else if errors.Is(err, errSessionClosed) {
		w.dropped.Store(true)
	}
	w.end(a, status, err)
}

// repeat runs a persistent request a few times.
func (w *worker) repeat() {
	s := w.anySpec()
	r, err := w.context.Persist(s)
	if err != nil {
		w.judge(w.context.rank, s.Rank, err)
		return
	}
	for range 3 {
		a := w.record(s)
		if err := StartAll([]Ref{r}); err != nil {
			w.end(a, EmptyStatus(), err)
			break
		}
		a.placed = w.model.tick()
		ctx, stop := w.soon()
		var status Status
		completed, _ := One(ctx, r, Wait, &status)
		if stop(); !completed {
			assert.NoError(w.t, Cancel(r))
			status = wait(r)
		}
		w.end(a, status, status.Err)
	}
	assert.NoError(w.t, Free(r))
}

func (w *worker) exchange() {
	ctx, stop := w.soon()
	defer stop()
	send, recv := w.sendSpec(), w.recvSpec()
	out, in := w.record(send), w.record(recv)
	status, err := w.context.Exchange(ctx, send, recv)
	if status == EmptyStatus() {
		status.Err = err
	}
	w.end(in, status, status.Err)
	if err != nil { // it may be either half's, so the send's outcome is unknown
		w.judge(w.context.rank, send.Rank, err)
		out.placed = w.model.tick()
		copy(out.Buf, poison)
		return
	}
	w.end(out, Status{}, nil)
}

// mopUp receives everything, so that sends with no deadline end.
func (w *worker) mopUp(ctx context.Context) {
	for {
		err := w.do(ctx, Spec{Kind: Recv, Buf: make([]byte, w.largest()), Rank: AnySource, Tag: AnyTag})
		if err != nil && !errors.Is(err, ErrRetracted) {
			return
		}
	}
}

// gather runs collectives, and now and then gives one up.
func (w *worker) gather() {
	size, rank := len(w.members), w.context.rank
	for round, block := range w.blocks {
		time.Sleep(w.moment())
		ctx, stop := w.soon()
		if !w.oneIn(10) {
			ctx = context.Background()
		}
		var all []byte
		err := w.collective(func(k Collective) (err error) {
			all, err = allgather(ctx, k, noiseFor(round*size+rank, block))
			return err
		})
		if stop(); err != nil {
			if !errors.Is(err, ErrCommFailed) {
				w.judge(rank, AnySource, err)
			}
			return
		}
		for i := range size {
			assert.True(w.t, slices.Equal(noiseFor(round*size+(rank+i)%size, block), all[i*block:][:block]), "a gathered block")
		}
	}
}

// collective runs one, directly or behind a request.
func (w *worker) collective(run func(Collective) error) error {
	k, err := w.context.BeginCollective()
	if err != nil {
		return err
	}
	if w.oneIn(2) {
		return k.End(run(k))
	}
	r, err := k.Go(run)
	if err != nil {
		return err
	}
	return wait(r).Err
}

package perftest

import (
	"errors"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/verbs"
)

const warmUpIterations = 128

// Tally is what one end saw of a round.
type Tally struct {
	// Operations were measured in Seconds. Both are 0 at an end that only answers.
	Operations int
	Seconds    float64
	PeakRate   float64  // operations a second, or 0
	Latency    *Latency // at the client of a latency test

	CPU    float64        // the process's, in percent of one core
	Errors verbs.Counters // the port's retry and error counters that rose, and by how much
	Lost   int            // datagrams that never came
}

func (t Tally) rate() float64 {
	if t.Seconds == 0 {
		return 0
	}
	return float64(t.Operations) / t.Seconds
}

// Row is the result of a round. Both ends get the same.
type Row struct {
	Size           int
	Iterations     int // on each queue pair, or over a duration on all
	Client, Server Tally
}

// Rate returns operations a second, adding up both directions.
func (r Row) Rate() float64 { return r.Client.rate() + r.Server.rate() }

// PeakRate is like Rate, for the best span of the round.
func (r Row) PeakRate() float64 { return r.Client.PeakRate + r.Server.PeakRate }

// run connects, and plays a round for each size.
func (e *end) run(observers []Observer) error {
	if err := e.open(); err != nil {
		return err
	}
	setup, err := e.connect()
	if err != nil {
		return err
	}
	for _, observer := range observers {
		observer.Setup(setup)
	}
	for _, size := range e.sizes() {
		if e.WarmUp {
			if _, err := e.exchange(size, &window{operations: min(e.Iterations, warmUpIterations) * e.QPs}); err != nil {
				return err
			}
		}
		for again := true; again; again = e.Forever {
			row, err := e.round(size)
			for i := 0; i < len(observers) && err == nil; i++ {
				err = observers[i].Row(row)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *end) round(size int) (Row, error) {
	before := e.counters()
	mine, err := e.exchange(size, &window{operations: e.Iterations * e.QPs, duration: e.Duration, margin: pick(e.Duration > 0, e.Margin, 0)})
	if err != nil {
		return Row{}, err
	}
	mine.Errors = troubles(before, e.counters())
	theirs, err := swap(e.control, mine)
	if err != nil {
		return Row{}, err
	}
	row := Row{Size: size, Client: pick(e.client, mine, theirs), Server: pick(e.client, theirs, mine)}
	row.Iterations = pick(e.Duration > 0, row.Client.Operations, e.Iterations)
	if e.Test.Latency && row.Client.Latency == nil {
		return row, errors.New("the other end sent no latencies")
	}
	return row, nil
}

// finished ends a round's traffic from one end.
type finished struct{ Sent int }

// exchange runs a round's traffic. It allocates before the ends say that they
// are ready, and does its sums after both have finished.
func (e *end) exchange(size int, w *window) (tally Tally, err error) {
	var (
		trips *samples
		best  *peak
	)
	switch {
	case !e.measures():
	case e.Test.Latency:
		trips = newSamples()
	case !e.NoPeak:
		best = &peak{resident(moment{}, w.operations), resident(moment{}, w.operations)}
	}
	if err := e.prepare(size); err != nil {
		return tally, err
	}
	sent, received, cpu, start := e.completed, e.received, cpuTime(), time.Now()
	w.begin()
	switch {
	case !e.measures():
	case e.Test.Latency:
		err = e.latency(w, trips)
	default:
		err = e.bandwidth(w, best)
	}
	if err != nil {
		return tally, err
	}
	if tally.Lost, err = e.finish(e.completed-sent, received); err != nil {
		return tally, err
	}
	tally.CPU = 100 * (cpuTime() - cpu).Seconds() / time.Since(start).Seconds()
	tally.Operations, tally.Seconds = w.to.count-w.from.count, (w.to.at - w.from.at).Seconds()
	if trips != nil {
		tally.Latency = trips.summary(pick(e.Test.pingPong(), 2, 1), w.duration == 0)
	}
	if best != nil {
		tally.PeakRate = best.rate()
	}
	return tally, nil
}

// prepare returns when both ends are ready for messages of a size.
func (e *end) prepare(size int) error {
	e.size, e.memory.messages = size, ringFor(e.Options, size)
	if e.watched {
		e.lanes[0].in.bytes[size-1] = 0
	}
	if e.Test.Latency {
		e.build(&e.lanes[0], 1)
	}
	for i := 0; i < e.QPs && e.takesReceives(); i++ {
		if err := e.replenish(&e.lanes[i]); err != nil {
			return err
		}
	}
	_, err := swap(e.control, struct{}{})
	return err
}

// finish serves the peer until it has finished too, and says how many of its
// messages never came. An end that only answers speaks last, so that it does
// not disturb the peer's measurement.
func (e *end) finish(sent, receivedBefore int) (lost int, err error) {
	switch {
	case e.measures():
		err = e.control.send(finished{sent})
	case e.Test.pingPong():
		err = e.echo()
	}
	absorbs := e.takesReceives() && !e.Test.Latency
	if err == nil && absorbs {
		err = e.absorb()
	}
	if err != nil {
		return 0, err
	}
	peer, err := receive[finished](e.control)
	if err == nil && absorbs {
		err = e.drain(receivedBefore + peer.Sent)
		lost = max(receivedBefore+peer.Sent-e.received, 0)
	}
	if err == nil && !e.measures() {
		err = e.control.send(finished{})
	}
	return lost, err
}

func cpuTime() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// counters returns nil where sysfs has none, as in some containers.
func (e *end) counters() verbs.Counters {
	counters, _ := verbs.ReadCounters(e.device.Name(), e.host.Port)
	return counters
}

// troubleCounter matches the names that drivers give to retries and errors.
var troubleCounter = regexp.MustCompile(`_err|error|retr|discard|drop|duplicate|out_of_|link_downed`)

// troubles returns nil if the counters are unknown, and otherwise those that rose.
func troubles(before, after verbs.Counters) verbs.Counters {
	if before == nil || after == nil {
		return nil
	}
	rose := verbs.Counters{}
	for name, value := range after {
		if value > before[name] && troubleCounter.MatchString(name) {
			rose[name] = value - before[name]
		}
	}
	return rose
}

package bench

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"

	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/session"
)

// runAndSave is rank 0's part of a job that has outputs. If the run fails or is
// interrupted, it saves what was measured until then.
func (j Job) runAndSave(ctx context.Context, s *session.Session, world *session.Comm, suite Suite, report Report) error {
	// The timed loops keep ctx, so that saving a run does not change its figures.
	interrupted, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer context.AfterFunc(interrupted, func() { s.Abort(context.Cause(interrupted)) })()

	command, span := suite.describe()
	run := result.NewRun(command)
	run.Settings = map[string]string{"time per figure": span.String()}
	err := j.runRank(ctx, s, world, suite, recorder{report, run})
	if len(run.Records) == 0 {
		return err
	}
	if err != nil {
		run.Notes = append(run.Notes, "the run ended early: "+err.Error())
	}
	return errors.Join(err, j.Outputs.Save(run))
}

// recorder keeps all that it passes on to a report.
type recorder struct {
	Report
	run *result.Run
}

func (r recorder) Setup(s Setup) {
	r.Report.Setup(s)
	r.run.Link, r.run.Path, r.run.Software = s.Route.Link, s.Route.Path, s.Route.Software
	r.run.Settings["ranks"] = strconv.Itoa(s.Ranks)
	r.run.Settings["pairs"] = s.pairs()
	r.run.Settings["memory"] = s.memory()
}

func (r recorder) Results(results ...Result) {
	r.Report.Results(results...)
	for _, res := range results {
		r.run.Records = append(r.run.Records, res.Record)
	}
}

func (r recorder) Wire(w Wire) {
	r.Report.Wire(w)
	r.run.Counters = map[string]uint64{}
	for _, change := range slices.Concat(w.Packets, w.Retries) {
		r.run.Counters[change.Counter] = change.By
	}
}

func (r recorder) Note(text string) {
	r.Report.Note(text)
	r.run.Notes = append(r.run.Notes, text)
}

// Package doctor checks that this host can run ibex jobs with the settings in
// force, and gives a cure for each fault.
//
// It decides little itself: verbs says why a device does not open, qp whether a
// port is usable, and a real job whether a link works.
package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/Mellanox/rdmamap"

	"github.com/ibex-rdma/ibex/internal/config"
)

// DefaultTimeout is the default of Options.Timeout.
const DefaultTimeout = 30 * time.Second

// Options steer an examination. The settings come from the environment.
type Options struct {
	// RankCommand starts a process that calls RunRank.
	RankCommand []string
	// Timeout bounds each step: the survey of the devices, and every transfer.
	Timeout time.Duration
}

// Examine runs every check that the settings call for.
func Examine(ctx context.Context, o Options) Report {
	o.Timeout = cmp.Or(o.Timeout, DefaultTimeout)
	settings, findings := checkSettings()
	if failed(findings) { // no session would open
		return Report{Findings: findings}
	}
	for _, link := range settings.Links() {
		if link == "rc" {
			findings = append(findings, o.checkRDMA(ctx, settings)...)
		} else {
			findings = append(findings, o.checkTransfer(ctx, link, ""))
		}
	}
	return Report{!failed(findings), findings}
}

func checkSettings() (config.Options, []Finding) {
	var log bytes.Buffer
	asked := config.Options{Logger: slog.New(slog.NewJSONHandler(&log, nil))}
	settings, err := config.Resolve(asked)

	var findings []Finding
	for line := range bytes.Lines(log.Bytes()) {
		var warning struct{ Msg, Name, Nearest string }
		if json.Unmarshal(line, &warning) == nil {
			findings = append(findings, Finding{Warning, Settings, warning.Name, warning.Msg, "unset it, or write " + warning.Nearest})
		}
	}
	if err != nil {
		return settings, append(findings, fault(Settings, "", err, "correct or unset it; ibex config shows every setting"))
	}

	var set []string
	values, _ := config.Explain(asked) // its error is Resolve's
	for _, v := range values {
		if v.Source == config.FromEnvironment {
			set = append(set, v.Name+"="+v.Value)
		}
	}
	return settings, append(findings, Finding{OK, Settings, "", cmp.Or(strings.Join(set, " "), "all defaults"), ""})
}

// checkRDMA surveys the devices and tries a transfer on each usable port.
func (o Options) checkRDMA(ctx context.Context, settings config.Options) []Finding {
	s, err := within(ctx, o.Timeout, func(context.Context) (*survey, error) { return surveyDevices(settings), nil })
	if err != nil {
		return []Finding{fault(Device, "", err, "a driver may be stuck: see dmesg")}
	}
	findings, works := s.findings, false
	for _, port := range s.usable {
		f := o.checkTransfer(ctx, "rc", port)
		findings, works = append(findings, f), works || f.Status == OK
	}

	// A spare port may be down, and a laptop may have no adapter. But a host whose
	// adapters all fail is broken, even if its jobs would limp along on tcp.
	required := settings.Device != "" || !slices.Contains(settings.Links(), "tcp")
	if works || !required && len(rdmamap.GetRdmaDeviceList()) == 0 {
		for i, f := range findings {
			if f.Status == Failure {
				findings[i].Status = Warning
			}
		}
	}
	return findings
}

// within abandons a step that outlasts its time, since nothing interrupts a call
// into a stuck driver.
func within[T any](ctx context.Context, timeout time.Duration, step func(context.Context) (T, error)) (value T, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer after %v (--timeout)", timeout))
	defer cancel()
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := step(ctx)
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

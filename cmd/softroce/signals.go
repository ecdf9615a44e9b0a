package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
)

// A job is killed by this many requests to end, each soon after the last. A
// guest whose kernel hangs passes no signal on, and only SIGKILL would be left.
const (
	insistence    = 3
	insistenceGap = time.Second
)

// An interruptedError reports a signal that softroce acted on itself.
type interruptedError struct {
	signal syscall.Signal
	when   string
}

func (e *interruptedError) Error() string { return fmt.Sprintf("%v %s", e.signal, e.when) }

// forwardSignals makes a signal interrupt the start-up, until running is called
// with the function that takes signals from then on.
func forwardSignals(interrupt context.CancelCauseFunc) (running func(take func(syscall.Signal))) {
	signals := make(chan os.Signal, 8)
	for _, sig := range []os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
	} {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(signals, sig)
		}
	}
	takers := make(chan func(syscall.Signal), 1)
	go func() {
		select {
		case sig := <-signals:
			interrupt(&interruptedError{sig.(syscall.Signal), "before the command had started"})
		case take := <-takers:
			interrupt(passUntilInsistent(signals, take))
		}
	}()
	return func(take func(syscall.Signal)) { takers <- take }
}

func passUntilInsistent(signals <-chan os.Signal, take func(syscall.Signal)) error {
	var last time.Time
	for requests := 0; ; {
		sig := (<-signals).(syscall.Signal)
		if sig == syscall.SIGINT || sig == syscall.SIGTERM {
			if time.Since(last) > insistenceGap {
				requests = 0
			}
			last = time.Now()
			if requests++; requests == insistence {
				return &interruptedError{sig, fmt.Sprintf("%d times in a row, so the command was killed", insistence)}
			}
		}
		take(sig)
	}
}

func forwardResizes(job *softroce.Job) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	for { // at once too, for a change during the boot
		job.Signal(syscall.SIGWINCH)
		<-resized
	}
}

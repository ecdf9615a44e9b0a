// Package vmtest runs a Go test on several hosts, each a VM with an rxe device.
//
//	func TestAcrossHosts(t *testing.T) {
//		vmtest.Run(t, softroce.Options{Hosts: 2, Loss: []float64{0.01}}, func(host int) {
//			// Runs in each VM, with IBEX_RANK, IBEX_SIZE, IBEX_ROOT and IBEX_JOB_KEY set.
//		})
//	}
//
// The VMs run the test binary itself, told to run only the calling test.
package vmtest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

const (
	// testVariable holds, in a guest, the name of the test that booted it.
	testVariable = "SOFTROCE_TEST"
	// A guest talks to the test outside in lines: the mark, a verb and a host.
	mark = "\x00vmtest "
	// reportMargin is kept back from the test's deadline to show what the guests printed.
	reportMargin = 5 * time.Second
)

// Require ends a test that cannot boot a VM, as rxetest.Missing does. It always
// skips with -short, and inside a VM, where a further one would be too slow.
func Require(t testing.TB) {
	t.Helper()
	if rxetest.InVM() || testing.Short() {
		t.Skip("this test boots VMs, which is done only on the host and without -short")
	}
	if _, err := softroce.Fetch(t.Context(), softroce.Options{}); err != nil {
		rxetest.Missing(t, fmt.Sprintf("a VM (%v)", err))
	}
}

// Run calls body on each of opts.Hosts VMs, and fails the test unless body comes
// to its end without failure on all of them. Call it once in a test or subtest.
// Code around the call runs both outside and in each VM. What the VMs print goes
// to the test's log, whatever streams opts name.
func Run(t *testing.T, opts softroce.Options, body func(host int)) {
	t.Helper()
	if os.Getenv(testVariable) == t.Name() {
		host, err := strconv.Atoi(os.Getenv("IBEX_RANK"))
		must(t, err)
		body(host)
		tell("done", host)
		return
	}
	Require(t)
	ctx := t.Context()
	if deadline, ok := t.Deadline(); ok {
		var cancel func()
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-reportMargin))
		defer cancel()
	}
	self, err := os.Executable()
	must(t, err)
	if opts.Env == nil {
		opts.Env = os.Environ()
	}
	opts.Env = append([]string{testVariable + "=" + t.Name(), "IBEX_TEST_RXE=required"}, opts.Env...)
	opts.Hosts = max(opts.Hosts, 1)
	guests := &listener{log: t.Output()}
	opts.Stdin, opts.Stdout, opts.Stderr = nil, guests, t.Output()

	guests.mu.Lock() // the guests' requests wait until there is a job to act on
	guests.job, err = softroce.Start(ctx, opts, self, "-test.run="+only(t.Name()), "-test.v="+strconv.FormatBool(testing.Verbose()))
	guests.mu.Unlock()
	must(t, err)
	must(t, guests.job.Wait())
	if guests.done != opts.Hosts {
		t.Fatalf("the test came to its end on %d of %d hosts", guests.done, opts.Hosts)
	}
}

// Cut silently drops all frames to and from a host. Call it in the body of Run,
// on any host; it takes effect a moment after it returns.
func Cut(host int) { tell("cut", host) }

// Mend undoes Cut.
func Mend(host int) { tell("mend", host) }

func tell(verb string, host int) { fmt.Printf("%s%s %d\n", mark, verb, host) }

// A listener acts on what the guests tell it, and logs the rest of their output.
type listener struct {
	log  io.Writer
	mu   sync.Mutex
	job  *softroce.Job
	done int
}

var request = regexp.MustCompile(mark + `(\w+) (-?\d+)\n`)

// Write gets each request whole, since softroce passes on whole lines.
func (l *listener) Write(output []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, match := range request.FindAllStringSubmatch(string(output), -1) {
		host, err := strconv.Atoi(match[2])
		if err != nil {
			return 0, err
		}
		switch match[1] {
		case "cut":
			err = l.job.Cut(host)
		case "mend":
			err = l.job.Mend(host)
		case "done":
			l.done++
		}
		if err != nil {
			return 0, err
		}
	}
	_, err := l.log.Write(bytes.TrimSuffix(request.ReplaceAll(output, nil), []byte("PASS\n")))
	return len(output), err
}

// only returns the -test.run pattern that matches just the named test.
func only(name string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Package perftest holds ib_bench's raw tests: the latency and bandwidth of
// send, write, read and atomic, measured on package verbs as the perftest suite
// measures them. It is a building block of that command.
//
// A client sends its [Options] to a server over TCP. Both then make the same
// queue pairs, run one round for each size, and get the same [Row] from it.
package perftest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ibex-rdma/ibex/verbs"
)

// Verb is the operation that a test measures.
type Verb string

// The verbs.
const (
	Send   Verb = "send"
	Write  Verb = "write"
	Read   Verb = "read"
	Atomic Verb = "atomic"
)

// fetches reports whether a request is a round trip by itself.
func (v Verb) fetches() bool { return v == Read || v == Atomic }

// Test is one of the eight tests.
type Test struct {
	Verb    Verb
	Latency bool // otherwise bandwidth
}

// Tests returns all eight.
func Tests() []Test {
	var tests []Test
	for _, verb := range []Verb{Send, Write, Read, Atomic} {
		tests = append(tests, Test{verb, true}, Test{verb, false})
	}
	return tests
}

// String returns a name such as "write_bw".
func (t Test) String() string { return string(t.Verb) + pick(t.Latency, "_lat", "_bw") }

func (t Test) pingPong() bool { return t.Latency && !t.Verb.fetches() }

// Auto leaves a setting to be worked out from the others, or from the device.
const Auto = -1

const (
	largestSweptSize   = 1 << 23
	atomicSize         = 8
	largestDatagram    = 4096
	maxQPs             = 1024
	maxDepth           = 1 << 15
	maxPeakIterations  = 20_000
	maxPeakMessages    = 1 << 20
	defaultCQMod       = 100
	largestModerated   = 8192 // bytes; by default, every larger message is signalled
	defaultInterval    = 5 * time.Second
	verifiedBytesLimit = 64 << 20 // in flight, since each needs a buffer of its own
)

// Options is what a client asks of a server. Start from [Defaults].
type Options struct {
	Test Test

	Size       int
	AllSizes   bool
	Iterations int           // on each queue pair
	Duration   time.Duration // unless 0, it replaces Iterations
	Margin     time.Duration // unmeasured at each end of Duration, or Auto
	Forever    bool          // a row for each Duration, until cancelled

	QPs, TxDepth, RxDepth, PostList int
	CQMod                           int // sends for each completion, or Auto
	Inline                          int // bytes, or Auto
	MTU                             int // bytes, or Auto
	Outstanding                     int // reads and atomics, or Auto
	Timeout, SL, TrafficClass       int

	Bidirectional bool
	Events        bool // sleep instead of polling
	Datagram      bool // UD instead of RC
	CM            bool // connect through rdma_cm
	CompareSwap   bool // instead of fetch-and-add
	NoPeak        bool
	WarmUp        bool
	Verify        bool
	Seed          uint64 // of the bytes that Verify checks
}

// Defaults returns perftest's defaults for a test.
func Defaults(test Test) Options {
	return Options{
		Test:       test,
		Size:       pick(test.Verb == Atomic, atomicSize, pick(test.Latency, 2, 65536)),
		Iterations: pick(test == Test{Verb: Write}, 5000, 1000),
		QPs:        1, TxDepth: pick(test.Latency, 1, 128), RxDepth: 512, PostList: 1, Timeout: 14,
		Margin: Auto, CQMod: Auto, Inline: Auto, MTU: Auto, Outstanding: Auto,
	}
}

// Check says what is wrong with the options, naming the flag.
func (o Options) Check() error {
	if !slices.Contains(Tests(), o.Test) {
		return fmt.Errorf("there is no test %q", o.Test)
	}
	verb, latency := o.Test.Verb, o.Test.Latency
	for _, rule := range []struct {
		broken bool
		text   string
	}{
		{o.Duration < 0, "-D must not be negative"},
		{o.Margin != Auto && (o.Margin < 0 || o.Duration > 0 && o.Margin >= o.Duration/2), "-f must be from 0 to less than half of -D"},
		{o.MTU != Auto && !slices.Contains([]int{256, 512, 1024, 2048, 4096}, o.MTU), "-m must be 256, 512, 1024, 2048 or 4096"},
		{latency && o.QPs != 1, "-q is for the bandwidth tests"},
		{latency && o.PostList != 1, "-l is for the bandwidth tests"},
		{latency && o.Bidirectional, "-b is for the bandwidth tests"},
		{latency && verb == Write && o.Events, "-e is not for write_lat: a write raises no event at its target"},
		{verb == Atomic && (o.AllSizes || o.Size != atomicSize), "-s and -a are not for the atomic tests, whose size is 8"},
		{verb.fetches() && o.Inline > 0, "-I is for the send and write tests"},
		{!verb.fetches() && o.Outstanding != Auto, "-o is for the read and atomic tests"},
		{verb != Atomic && o.CompareSwap, "-A is for the atomic tests"},
		{verb != Send && o.Datagram, "-c UD is for the send tests"},
		{o.Datagram && o.CM, "-R needs -c RC"},
		{o.Datagram && o.Verify, "--verify needs -c RC, since datagrams may be lost"},
		{o.Forever && o.AllSizes, "--run_infinitely takes one size: leave out -a"},
	} {
		if rule.broken {
			return errors.New(rule.text)
		}
	}
	return cmp.Or(
		within("-s", o.Size, 1, 1<<30), within("-n", o.Iterations, 5, 1<<40), within("-q", o.QPs, 1, maxQPs),
		within("-t", o.TxDepth, 1, maxDepth), within("-r", o.RxDepth, 1, maxDepth), within("-l", o.PostList, 1, o.TxDepth),
		within("-u", o.Timeout, 1, 31), within("-S", o.SL, 0, 15), within("--tclass", o.TrafficClass, 0, 255),
		autoOrWithin("-Q", o.CQMod, 1, 1024), autoOrWithin("-I", o.Inline, 0, 1024), autoOrWithin("-o", o.Outstanding, 1, 255),
	)
}

func within(flag string, value, low, high int) error {
	if value < low || value > high {
		return fmt.Errorf("%s is %d, but must be from %d to %d", flag, value, low, high)
	}
	return nil
}

func autoOrWithin(flag string, value, low, high int) error {
	if value == Auto {
		return nil
	}
	return within(flag, value, low, high)
}

// settled works out what follows from checked options, without a device.
func (o Options) settled() Options {
	if o.AllSizes {
		o.Size = largestSweptSize
	}
	if o.Datagram {
		o.Size = min(o.Size, largestDatagram)
	}
	if o.Forever {
		o.Duration, o.Margin = cmp.Or(o.Duration, defaultInterval), 0
	}
	if o.Margin == Auto {
		o.Margin = o.Duration / 4
	}
	if o.Test.Latency {
		o.TxDepth = 1
	}
	if o.Duration == 0 {
		o.TxDepth = min(o.TxDepth, max(o.Iterations, o.PostList))
	}
	if o.Verify {
		fitting := max(verifiedBytesLimit/(o.Size*o.QPs), o.PostList)
		o.TxDepth, o.RxDepth = min(o.TxDepth, fitting), min(o.RxDepth, fitting)
	}
	if o.CQMod == Auto {
		o.CQMod = pick(o.Size > largestModerated && !o.AllSizes && !o.Events, 1, defaultCQMod)
	}
	o.CQMod = min(o.CQMod, o.TxDepth)
	o.NoPeak = o.NoPeak || o.Duration > 0 || o.Iterations > maxPeakIterations || o.Iterations*o.QPs > maxPeakMessages
	return o
}

func (o Options) sizes() []int {
	if !o.AllSizes {
		return []int{o.Size}
	}
	var sizes []int
	for size := 2; size <= o.Size; size *= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

// usesReceives reports whether each message completes a receive. A verified
// write does, so that its target learns when to check it.
func (o Options) usesReceives() bool { return o.Test.Verb == Send || o.Test.Verb == Write && o.Verify }

func (o Options) opcode() verbs.Opcode {
	return map[Verb]verbs.Opcode{
		Send: verbs.OpSend, Write: pick(o.Verify, verbs.OpWriteImm, verbs.OpWrite),
		Read: verbs.OpRead, Atomic: pick(o.CompareSwap, verbs.OpCompareSwap, verbs.OpFetchAdd),
	}[o.Test.Verb]
}

// inlineOn returns the inline size to ask of a device. Like perftest, it asks a
// software device for none by default.
func (o Options) inlineOn(device verbs.DeviceAttr) int {
	switch {
	case o.Inline != Auto:
		return o.Inline
	case !o.Test.pingPong() || device.Software:
		return 0
	case o.Datagram:
		return 188
	}
	return pick(o.Test.Verb == Send, 236, 220)
}

// Host is what each end chooses for itself.
type Host struct {
	Device   string // empty for the first, or with CM for the one that has the end's address
	Port     verbs.PortNum
	GIDIndex int // or Auto
	Core     int // that the measuring thread is pinned to, or Auto for none
}

func pick[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

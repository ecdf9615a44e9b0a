package perftest

import (
	"context"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func rxeHost(t *testing.T) Host {
	return Host{Device: rxetest.Device(t), Port: 1, GIDIndex: Auto, Core: Auto}
}

// brief returns options for a short, verified test.
func brief(test Test) Options {
	o := Defaults(test)
	o.Iterations, o.RxDepth, o.Verify, o.Seed = 10, 4, true, 1
	o.Size = pick(test.Verb == Atomic, atomicSize, 4099)
	return o
}

// collected keeps what a test reports.
type collected struct {
	setup Setup
	rows  []Row
	onRow func()
}

func (c *collected) Setup(s Setup) { c.setup = s }

func (c *collected) Row(r Row) error {
	if c.rows = append(c.rows, r); c.onRow != nil {
		c.onRow()
	}
	return nil
}

// serve starts a server on loopback, and returns its address and its outcome.
func serve(ctx context.Context, t *testing.T, server Server) (string, chan error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	outcome := make(chan error, 1)
	go func() { outcome <- server.Serve(ctx, listener) }()
	return listener.Addr().String(), outcome
}

func TestGreetingNamesTheOtherEnd(t *testing.T) {
	for said, want := range map[string]string{
		"6.06" + strings.Repeat("\x00", 12): "stock perftest 6.06",
		"0000:0000:000011:8fc346:":          "stock perftest",
		greetingName + "99\n":               "use the same ib_bench",
		"SSH-2.0-OpenSSH_9.2\r\n":           "not ib_bench",
		"":                                  "without a word",
	} {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			_, _ = io.ReadFull(far, make([]byte, len(greeting)))
			_, _ = io.WriteString(far, said)
		}()
		assert.ErrorContains(t, greet(t.Context(), near, true), want)
		near.Close()
	}
}

func TestServerChecksWhatAClientSends(t *testing.T) {
	ctx := testContext(t)
	address, outcome := serve(ctx, t, Server{Once: true})
	probe, err := net.Dial("tcp", address)
	require.NoError(t, err)
	probe.Close() // is no client

	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	require.NoError(t, greet(ctx, conn, true))
	c := newControl(ctx, conn)
	defer c.close(nil)
	bad := Defaults(Test{Verb: Write})
	bad.QPs = -1
	_, err = swap(c, bad)
	assert.ErrorContains(t, err, "the other end failed: -q is -1")
	assert.ErrorContains(t, <-outcome, "-q is -1")
}

func TestTheLargestAddressFitsAMessage(t *testing.T) {
	near, far := net.Pipe()
	from, to := newControl(testContext(t), near), newControl(testContext(t), far)
	defer from.close(nil)
	defer to.close(nil)
	longest := QPAddress{1<<24 - 1, 1<<24 - 1, verbs.RemoteAddr{Addr: math.MaxUint64, RKey: math.MaxUint32}}
	sent := Address{QPs: slices.Repeat([]QPAddress{longest}, maxQPs)}
	go func() { _ = from.send(sent) }() // a failure shows in what arrives
	got, err := receive[Address](to)
	require.NoError(t, err)
	assert.Equal(t, sent, got)
}

func TestServerOutlivesItsClients(t *testing.T) {
	host := rxeHost(t)
	ctx, stop := context.WithCancel(testContext(t))
	defer stop()
	var atServer, atClient collected
	failures := make(chan error, 2)
	address, outcome := serve(ctx, t, Server{Host: host, Observers: []Observer{&atServer}, Failed: func(err error) { failures <- err }})

	// This client vanishes while the server spins on its memory.
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	require.NoError(t, greet(ctx, conn, true))
	endless := Defaults(Test{Write, true})
	endless.Duration, endless.Forever = time.Millisecond, true
	vanish := &collected{onRow: func() { time.AfterFunc(time.Millisecond, func() { conn.Close() }) }}
	require.Error(t, ask(ctx, conn, host, endless, []Observer{vanish}))
	require.ErrorContains(t, <-failures, "the other end has gone")

	both := brief(Test{Verb: Send})
	both.Bidirectional, both.CM, both.Events = true, true, true
	require.NoError(t, Dial(ctx, address, host, both, &atClient))
	interruptible, interrupt := context.WithCancel(ctx)
	defer interrupt()
	require.NoError(t, Dial(interruptible, address, host, endless, &collected{onRow: interrupt}))

	stop()
	require.NoError(t, <-outcome)
	assert.Empty(t, failures)
	assert.Contains(t, atServer.rows, atClient.rows[0])
	assert.Equal(t, 10, atClient.rows[0].Server.Operations)
}

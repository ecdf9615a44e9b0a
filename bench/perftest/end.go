package perftest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/ibex-rdma/ibex/verbs"
)

const (
	pollBatch = 256
	qKey      = 0x11111111
)

// end is one end of a test. One goroutine uses it.
type end struct {
	Options

	host    Host
	client  bool
	control *control

	device  *verbs.Device
	port    verbs.PortAttr
	gid     verbs.GIDEntry
	pd      *verbs.PD
	cq      *verbs.CQ // for sends and receives, so that one poll finds both
	channel *verbs.CompChannel
	managed []*verbs.CMConn
	memory  memory
	lanes   []lane

	// Work space of the loops.
	sends       []verbs.SendWR
	receives    []verbs.RecvWR
	completions []verbs.Completion
	size        int  // of this round's messages
	watched     bool // arrivals show only in memory
	completed   int  // sends, over all lanes and rounds
	received    int
}

// lane is a queue pair, with its share of the memory. Its counts run on
// through all rounds, and number the messages.
type lane struct {
	index  int
	qp     *verbs.QP
	out    area // what this end sends, or fetches into
	in     area // what the peer reaches
	remote verbs.RemoteAddr
	to     *verbs.Destination

	posted, completed int
	limit             int // posted stops here, with a signalled request
	unsignalled       int
	offered, received int // receives
}

// measures reports whether this end times its own requests.
func (e *end) measures() bool { return e.client || e.Bidirectional }

func (e *end) isTarget() bool { return !e.client || e.Bidirectional || e.Test.pingPong() }

func (e *end) takesReceives() bool { return e.isTarget() && e.usesReceives() }

// open makes everything that the test needs, but connects nothing.
func (e *end) open() error {
	if err := e.openPort(); err != nil {
		return err
	}
	measuredCycle() // or it would delay the first round
	caps := verbs.QPCaps{
		MaxSendWR: pick(e.measures(), e.TxDepth, 1), MaxRecvWR: pick(e.takesReceives(), e.RxDepth, 1),
		MaxInline: e.inlineOn(e.device.Attr()),
	}
	var err error
	if e.Events {
		if e.channel, err = e.device.CreateCompChannel(); err != nil {
			return err
		}
	}
	e.cq, err = e.device.CreateCQ(verbs.CQConfig{Size: e.QPs * (caps.MaxSendWR + caps.MaxRecvWR), Channel: e.channel})
	if err != nil {
		return fmt.Errorf("a completion queue for -q times -t and -r: %w", err)
	}
	if e.pd, err = e.device.AllocPD(); err != nil {
		return err
	}
	if err := e.memory.open(e.pd, e.Options, e.access()); err != nil {
		return err
	}
	e.Inline, e.lanes = caps.MaxInline, make([]lane, e.QPs)
	for i := range e.lanes {
		qp, err := e.pd.CreateQP(verbs.QPConfig{Type: pick(e.Datagram, verbs.UD, verbs.RC), SendCQ: e.cq, Caps: caps})
		if err != nil {
			return err
		}
		e.Inline = min(e.Inline, qp.Caps().MaxInline)
		e.lanes[i] = lane{index: i, qp: qp, out: e.memory.area(2 * i), in: e.memory.area(2*i + 1)}
		e.stock(&e.lanes[i])
	}
	e.watched = e.Test.pingPong() && !e.usesReceives()
	e.sends = slices.Repeat([]verbs.SendWR{{Opcode: e.opcode(), CompareAdd: 1}}, e.PostList)
	e.receives = make([]verbs.RecvWR, caps.MaxRecvWR)
	e.completions = make([]verbs.Completion, pollBatch)
	return nil
}

// access grants the peer only what the test needs.
func (e *end) access() verbs.Access {
	remote := map[Verb]verbs.Access{Write: verbs.AccessRemoteWrite, Read: verbs.AccessRemoteRead, Atomic: verbs.AccessRemoteAtomic}
	return verbs.AccessLocalWrite | pick(e.isTarget(), remote[e.Test.Verb], 0)
}

func (e *end) openPort() (err error) {
	if e.CM && e.host.Device == "" && !e.control.localIP().IsLoopback() {
		if e.host.Device, e.host.Port, err = deviceWith(e.control.localIP()); err != nil {
			return err
		}
	}
	if e.device, err = verbs.Open(e.host.Device); err != nil {
		return err
	}
	if e.port, err = e.device.Port(e.host.Port); err != nil {
		return err
	}
	attr, name := e.device.Attr(), fmt.Sprintf("%s port %d", e.device.Name(), e.host.Port)
	switch {
	case e.port.State != verbs.PortActive:
		return fmt.Errorf("%s is %s: bring it up, or choose another with -d and -i", name, e.port.State)
	case e.Test.Verb == Atomic && attr.Atomics == verbs.AtomicNone:
		return fmt.Errorf("%s has no atomics", name)
	case e.Size > int(e.port.MaxMsgSize):
		return fmt.Errorf("-s is %d, but %s takes at most %d", e.Size, name, e.port.MaxMsgSize)
	case e.MTU > e.port.ActiveMTU.Bytes():
		return fmt.Errorf("-m is %d, but the active MTU of %s is %s", e.MTU, name, e.port.ActiveMTU)
	}
	deepest := min(attr.MaxQPRdAtom, attr.MaxQPInitRdAtom, 255)
	e.Outstanding = pick(e.Outstanding == Auto, deepest, min(e.Outstanding, deepest))
	e.MTU = pick(e.MTU == Auto || e.CM, e.port.ActiveMTU.Bytes(), e.MTU)

	gids, err := e.device.GIDs(e.host.Port)
	if err != nil {
		return err
	}
	var usable []int
	for _, entry := range verbs.RankGIDs(gids) {
		if e.host.GIDIndex == Auto || e.host.GIDIndex == int(entry.Index) {
			e.gid = entry
			return nil
		}
		usable = append(usable, int(entry.Index))
	}
	return fmt.Errorf("-x: %s has no such GID; it has the indexes %v, best first", name, usable)
}

// address describes this end to its peer.
func (e *end) address() Address {
	a := Address{LID: e.port.LID, GID: e.gid.GID, MTU: e.MTU, Outstanding: e.Outstanding}
	for _, l := range e.lanes {
		a.QPs = append(a.QPs, QPAddress{l.qp.Number(), verbs.PSN(rand.N(1 << 24)), e.memory.remote(l.in)})
	}
	return a
}

// close releases whatever open and connect got as far as making.
func (e *end) close() error {
	if e.device == nil {
		return nil
	}
	var err error
	for _, conn := range e.managed {
		err = cmp.Or(err, conn.Close())
	}
	if failure := e.device.Close(); failure != nil {
		return errors.Join(err, failure) // the adapter may still use the memory
	}
	return errors.Join(err, e.memory.close())
}

// Check finds a wrong device, port, GID or core before a server waits for a client.
func (h Host) Check() error {
	e := &end{host: h}
	return errors.Join(onCore(h.Core, e.openPort), e.close())
}

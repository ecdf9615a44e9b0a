package qp

// A lane that has failed is replaced. Only the end whose request failed notices
// (rxe tells the other nothing), so its first note makes the other end start too:
//
//	destroys its QP, makes another
//	  hello (QPN, PSN)   ---->    destroys its QP, makes another
//	                     <----    hello
//	moves it to RTS               moves it to RTS
//	  ready              <--->    ready
//
// If both notice at once, their hellos cross and serve the same purpose. An end
// whose step fails still sends its notes, and both then do without a lane.

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/verbs"
)

type laneState uint8

const (
	laneRetired    laneState = iota // there is none, and will be none
	laneUp                          // in use
	laneFailed                      // until the end of a Poll
	laneGreeting                    // our hello has gone
	laneActivating                  // the peer's has come
	laneActivated                   // until the end of a Poll
	laneReady                       // our ready has gone
)

// mending is a lane's state, and its part in being replaced.
type mending struct {
	state     laneState
	notes     fifo.Queue[[]byte]
	psn       verbs.PSN
	peerReady bool
	fault     error // of either end's steps
}

// mendNote is a hello or a ready. It is sent with encoding/binary.
type mendNote struct {
	Ready, Failed bool
	QPN           verbs.QPN
	PSN           verbs.PSN
}

var (
	errBadNote  = errors.New("the peer's note about its second queue pair is malformed or out of turn")
	errPeerMend = errors.New("the peer could not make its own")
)

func (l *lane) fail(cause error) {
	l.conn.link.Logger.Debug("replacing the queue pair for remote memory", "path", l.conn.traits.Path, "error", cause)
	l.state = laneFailed
	l.conn.link.schedule(l.conn)
}

func (c *conn) Mend(note []byte) {
	if c.phase == open {
		c.lane.notes.Push(note)
		c.link.schedule(c)
	}
}

// mend takes every step that is possible now. It runs in a Poll.
func (l *lane) mend() {
	for l.conn.phase == open {
		switch {
		case l.state == laneFailed:
			l.greet()
		case l.state == laneActivated:
			l.state = laneReady
			l.relay(mendNote{Ready: true})
		case l.state == laneReady && l.peerReady:
			l.finish()
		case l.notes.Len() > 0:
			l.hear(l.notes.Pop())
		default:
			return
		}
	}
}

func (l *lane) relay(n mendNote) {
	n.Failed = l.fault != nil
	data, _ := binary.Append(nil, binary.LittleEndian, n) // it has a fixed size
	l.sink().Relay(data)
}

func (l *lane) greet() {
	for range l.stop() {
		l.sink().Accessed(false)
	}
	qp, err := l.create()
	l.setQP(qp)
	l.state, l.peerReady, l.fault, l.psn = laneGreeting, false, err, randomPSN()
	hello := mendNote{PSN: l.psn}
	if err == nil {
		hello.QPN = qp.Number()
	}
	l.relay(hello)
}

func (l *lane) hear(data []byte) {
	var n mendNote
	size, err := binary.Decode(data, binary.LittleEndian, &n)
	inTurn := l.state == laneUp || l.state == laneGreeting
	if n.Ready {
		inTurn = l.state >= laneActivating && !l.peerReady
	}
	if err != nil || size != len(data) || !inTurn {
		l.conn.fail(errBadNote)
		return
	}
	if l.state == laneUp {
		l.greet()
	}
	if n.Failed {
		l.fault = cmp.Or(l.fault, errPeerMend)
	}
	switch {
	case n.Ready:
		l.peerReady = true
	case l.fault != nil:
		l.state = laneActivated
	default:
		l.state = laneActivating
		psn := l.psn
		l.conn.link.watchers.Go(func() { l.activate(psn, n) })
	}
}

// activate runs on a goroutine of its own, since it can block.
func (l *lane) activate(psn verbs.PSN, theirs mendNote) {
	var err error
	c := l.conn
	l.qpMu.Lock()
	if l.qp != nil { // or else the connection has ended
		err = c.activateQP(l.qp, l.route, psn, theirs.QPN, theirs.PSN)
	}
	l.qpMu.Unlock()
	c.link.locked(func() {
		l.state, l.fault = laneActivated, cmp.Or(l.fault, err)
		c.link.schedule(c)
	})
}

func (l *lane) finish() {
	if l.state = laneUp; l.fault != nil {
		l.state = laneRetired
		l.stop()
		l.conn.link.Logger.Warn("the queue pair for remote memory could not be replaced, so Gets and Puts with this peer are no longer one-sided",
			"path", l.conn.traits.Path, "error", l.fault)
	}
	l.sink().Mended()
}

package perftest

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/verbs"
)

// A request's ID holds its lane and, for a send, how many the lane has posted
// up to and including it.
const (
	idReceive   = 1 << 63
	idLaneShift = 48
	idCountMask = 1<<idLaneShift - 1
)

// nap bounds a sleep on events, after which a loop looks at the control connection.
const nap = 20 * time.Millisecond

// post posts the lane's next requests as one list.
func (e *end) post(l *lane, count int) error {
	list := e.build(l, count)
	l.posted += count
	_, err := l.qp.PostSend(list)
	return err
}

// build writes the lane's next requests at the start of e.sends.
func (e *end) build(l *lane, count int) []verbs.SendWR {
	list := e.sends[:count]
	for i := range list {
		request, message := &list[i], l.posted+i
		offset := e.memory.messages.offset(message)
		request.ID, request.Flags = verbs.WRID(l.index<<idLaneShift|(message+1)), 0
		request.Remote, request.To = l.remote.Add(offset), l.to
		if e.size <= e.Inline {
			request.SGE, request.Inline = verbs.SGE{}, l.out.bytes[offset:][:e.size]
		} else {
			request.SGE, request.Inline = l.out.all.Slice(offset, offset+e.size), nil
		}
		if e.Verify {
			e.compose(l, request, message)
		}
		// Slots come back only with a completion, so the last request before a
		// pause needs one, whatever -Q says.
		l.unsignalled++
		if l.unsignalled >= e.CQMod || i == count-1 && (message+1 == l.limit || l.unsignalled+e.PostList > e.TxDepth) {
			request.Flags, l.unsignalled = verbs.SendSignaled, 0
		}
	}
	return list
}

// compose gives a request the content that its receiver or its completion checks.
func (e *end) compose(l *lane, request *verbs.SendWR, message int) {
	want := e.expected(l, message)
	switch e.Test.Verb {
	case Send, Write:
		want.fill(l.out.bytes[e.memory.messages.offset(message):][:e.size])
	case Atomic:
		request.Remote = l.remote
		if e.CompareSwap {
			request.CompareAdd, request.Swap = uint64(want), uint64(want)+1
		}
	case Read:
	}
}

// replenish fills the lane's receive queue with one post.
func (e *end) replenish(l *lane) error {
	list := e.receives[:e.RxDepth-(l.offered-l.received)]
	for i := range list {
		offset := e.memory.receives.offset(l.offered + i)
		list[i].ID, list[i].SGE = idReceive|verbs.WRID(l.index<<idLaneShift), l.in.all.Slice(offset, offset+e.memory.receiveSize)
	}
	l.offered += len(list)
	_, err := l.qp.PostRecv(list)
	return err
}

// runsLow reports whether enough receives are used up to be worth a post.
func (e *end) runsLow(l *lane) bool {
	const batch = 16
	return e.RxDepth-(l.offered-l.received) > min(batch-1, e.RxDepth/4)
}

// poll takes the completions that there are, and says how many.
func (e *end) poll() (int, error) {
	count, err := e.cq.Poll(e.completions)
	if count == 0 && err == nil {
		if e.control.broken.Load() {
			return 0, e.control.cause()
		}
		if e.Events {
			count, err = e.sleep()
		}
	}
	for i := range count {
		c := &e.completions[i]
		if c.Status != verbs.StatusSuccess {
			return 0, c.Err()
		}
		l := &e.lanes[c.ID&^idReceive>>idLaneShift]
		if e.Verify {
			if err := e.verify(l, c); err != nil {
				return 0, err
			}
		}
		if c.ID&idReceive != 0 {
			l.received++
			e.received++
		} else {
			upTo := int(c.ID & idCountMask)
			e.completed += upTo - l.completed
			l.completed = upTo
		}
	}
	return count, err
}

// sleep waits in the kernel, as a C program would: the netpoller would add a
// hand-over between threads to each sample.
func (e *end) sleep() (int, error) {
	if err := e.cq.Arm(); err != nil {
		return 0, err
	}
	if count, err := e.cq.Poll(e.completions); count > 0 || err != nil {
		return count, err
	}
	events := [1]unix.PollFd{{Fd: int32(e.channel.FD()), Events: unix.POLLIN}}
	if _, err := unix.Poll(events[:], int(nap/time.Millisecond)); err != nil && !errors.Is(err, unix.EINTR) {
		return 0, fmt.Errorf("waiting for an event: %w", err)
	}
	if events[0].Revents != 0 {
		if _, _, err := e.channel.TryEvent(); err != nil {
			return 0, err
		}
	}
	return e.cq.Poll(e.completions)
}

// progress polls, and reposts the receives that were used.
func (e *end) progress() (int, error) {
	before := e.received
	count, err := e.poll()
	if e.received > before {
		for i := 0; i < len(e.lanes) && err == nil; i++ {
			if l := &e.lanes[i]; e.runsLow(l) {
				err = e.replenish(l)
			}
		}
	}
	return count, err
}

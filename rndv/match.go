package rndv

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// tagQueue holds, for one pattern of source and tag, the receives that wait for
// a message and the messages that wait for a receive.
type tagQueue struct {
	posted  list[op]
	arrived list[message]
	// taken is the order of the latest receive that took a message of this
	// pattern. It is kept for single sources only.
	taken uint64
	// away counts a collective's receives that hold an offer. A retraction would
	// bring one back, to be judged by taken.
	away int
}

func (q *tagQueue) idle() bool { return q.posted.empty() && q.arrived.empty() && q.away == 0 }

// countAway books the receive that holds the offer m, or with -1 unbooks it.
func (m *message) countAway(n int) {
	if isCollectiveTag(m.tag) {
		m.channel.queue(m.tag).away += n
	}
}

// scope holds the queues of one source, or of AnySource. A receive sits in
// exactly one queue and a message in all four that could take it, so matching
// looks only at the fronts of queues, however deep they are.
type scope struct {
	anyTag tagQueue
	byTag  map[int]*tagQueue

	// Empty queues stay in byTag until it reaches sweepAt, so that a tag in
	// steady use costs neither an insertion nor a deletion.
	sweepAt int
	spare   []*tagQueue
	swept   uint64 // an upper bound on taken in the queues that are gone

	lastTag   int
	lastQueue *tagQueue

	// Every collective has a new tag. These spare the map for two at a time, which
	// is one and a peer that is ahead. They are made on first use.
	calls *[2]callQueue
}

type callQueue struct {
	tagQueue
	tag int
}

const minSweep = 64

// queue returns the queue for tag, valid until the next call.
func (s *scope) queue(tag int) *tagQueue {
	if tag == s.lastTag && s.lastQueue != nil {
		return s.lastQueue
	}
	return s.find(tag)
}

func (s *scope) find(tag int) *tagQueue {
	if tag == AnyTag {
		return &s.anyTag
	}
	q := s.byTag[tag]
	if q == nil && isCollectiveTag(tag) {
		q = s.call(tag)
	}
	if q == nil {
		q = s.add(tag)
	}
	s.lastTag, s.lastQueue = tag, q
	return q
}

// call returns nil if another collective is using the place.
func (s *scope) call(tag int) *tagQueue {
	if s.calls == nil {
		s.calls = new([2]callQueue)
	}
	c := &s.calls[tag&1]
	if c.tag != tag {
		if !c.idle() {
			return nil
		}
		c.tag, c.taken = tag, 0
	}
	return &c.tagQueue
}

// queues yields the queues of single tags.
func (s *scope) queues(yield func(int, *tagQueue) bool) {
	for i := 0; s.calls != nil && i < len(s.calls); i++ {
		if c := &s.calls[i]; !yield(c.tag, &c.tagQueue) {
			return
		}
	}
	maps.All(s.byTag)(yield)
}

func (s *scope) add(tag int) *tagQueue {
	if len(s.byTag) >= s.sweepAt {
		s.sweep()
	}
	var q *tagQueue
	if last := len(s.spare) - 1; last >= 0 {
		q, s.spare = s.spare[last], s.spare[:last]
	} else {
		q = new(tagQueue)
	}
	q.taken = s.swept
	s.byTag[tag] = q
	return q
}

func (s *scope) sweep() {
	if s.byTag == nil {
		s.byTag = map[int]*tagQueue{}
	}
	for tag, q := range s.byTag {
		if q.idle() {
			delete(s.byTag, tag)
			s.spare, s.swept = append(s.spare, q), max(s.swept, q.taken)
		}
	}
	s.sweepAt = max(minSweep, 2*len(s.byTag))
	// A map never shrinks, and every later sweep would walk all the room that a backlog left.
	if len(s.spare) > 8*s.sweepAt {
		s.byTag, s.spare = maps.Collect(maps.All(s.byTag)), slices.Clone(s.spare[:s.sweepAt])
	}
}

// queueOf returns the queue in which the receive o waits.
func (o *op) queueOf() *tagQueue {
	if o.channel != nil {
		return o.channel.queue(o.Tag)
	}
	return o.context.anySource.queue(o.Tag)
}

// earliestReceive returns the first posted receive or probe that matches a
// message on ch, or nil. exact is ch's queue for tag.
func (ch *channel) earliestReceive(exact *tagQueue, tag int) *op {
	first := exact.posted.front()
	if isCollectiveTag(tag) {
		return first
	}
	first = earlier(first, ch.anyTag.posted.front())
	if c := ch.context; c.wildcards > 0 {
		first = earlier(first, c.anySource.anyTag.posted.front())
		first = earlier(first, c.anySource.queue(tag).posted.front())
	}
	return first
}

func earlier(a, b *op) *op {
	if a == nil || b != nil && b.order < a.order {
		return b
	}
	return a
}

var errWildcardTag = errors.New("a message has a wildcard for its tag")

// onEager takes in a message that came with its payload.
func (ch *channel) onEager(tag int, payload []byte) error {
	p := ch.peer
	if p.stored += eagerCost(len(payload)); p.stored > eagerWindow {
		return fmt.Errorf("more than %d bytes of eager messages without credit", eagerWindow)
	}
	if tag == AnyTag {
		return errWildcardTag
	}
	p.stats.MessagesReceived++
	p.stats.BytesReceived += uint64(len(payload))
	exact := ch.queue(tag)
	o := exact.posted.front()
	if ch.context.wildcards > 0 || !ch.anyTag.posted.empty() {
		o = ch.earliestReceive(exact, tag)
	}
	if o != nil && o.Kind == Recv {
		ch.noteTaken(exact, tag, o.order)
		ch.fill(o, tag, payload)
		return nil
	}
	m := ch.context.engine.messages.get(len(payload))
	copy(m.payload, payload)
	m.size = len(payload)
	ch.arrive(m, tag)
	return nil
}

// arrive matches m, the channel's latest message, or stores it.
func (ch *channel) arrive(m *message, tag int) {
	c := ch.context
	m.channel, m.tag = ch, tag
	for {
		o := ch.earliestReceive(ch.queue(tag), tag)
		if o == nil {
			break
		}
		taken := o.Kind != Probe
		c.engine.meet(o, m)
		if taken {
			return
		}
	}
	if c.retired && (!isCollectiveTag(tag) || !c.collecting()) {
		c.engine.discard(m)
		return
	}
	ch.queue(tag).arrived.push(&m.nodes[0])
	if !isCollectiveTag(tag) {
		ch.anyTag.arrived.push(&m.nodes[1])
		c.anySource.queue(tag).arrived.push(&m.nodes[2])
		c.anySource.anyTag.arrived.push(&m.nodes[3])
	}
}

func (ch *channel) noteTaken(exact *tagQueue, tag int, order uint64) {
	exact.taken = max(exact.taken, order)
	if !isCollectiveTag(tag) {
		ch.anyTag.taken = max(ch.anyTag.taken, order)
	}
}

// post matches the receive or probe o against stored messages, or leaves it to wait.
func (e *Engine) post(o *op) {
	q := o.queueOf()
	if m := q.arrived.front(); m != nil {
		if m.offered() && o.context.hints.AllowOvertaking && !isCollectiveTag(o.Tag) {
			m = q.firstWithPayload(m)
		}
		e.meet(o, m)
		return
	}
	if ch := o.channel; ch == nil || ch.peer.gone != nil {
		if err := o.context.sourceError(ch); err != nil {
			e.complete(o, o.unfinished(err))
			return
		}
	}
	o.phase = posted
	q.posted.push(&o.node)
}

// overtakeDepth bounds the search for a message to take ahead of an offer.
const overtakeDepth = 16

// firstWithPayload prefers a message that is here already, and so can be
// received with no help from its sender.
func (q *tagQueue) firstWithPayload(first *message) *message {
	n := &q.arrived.root
	for range overtakeDepth {
		if n = n.next; n.owner == nil {
			break
		}
		if !n.owner.offered() {
			return n.owner
		}
	}
	return first
}

// meet gives m to o. Either may be in its queues.
func (e *Engine) meet(o *op, m *message) {
	ch := m.channel
	if m.lost != nil {
		if o.Kind != Probe {
			m.unlink()
		}
		e.complete(o, o.unfinished(m.loss()))
		return
	}
	if o.Kind == Probe {
		e.complete(o, m.status())
		return
	}
	m.unlink()
	if !o.exact { // or else its probe took m
		ch.noteTaken(ch.queue(m.tag), m.tag, o.order)
	}
	switch {
	case o.Kind == MatchOnly:
		o.message = m
		e.complete(o, m.status())
	case m.offered():
		ch.peer.accept(o, m)
	default:
		ch.fill(o, m.tag, m.payload)
		e.messages.put(m)
	}
}

// fill completes the receive o with an eager message.
func (ch *channel) fill(o *op, tag int, payload []byte) {
	if ch.peer.owe(len(payload)) {
		ch.peer.sendRefunds()
	}
	copy(o.Buf, payload)
	ch.received(o, tag, len(payload))
}

// received completes o, which holds all that fits of a message.
func (ch *channel) received(o *op, tag, size int) {
	o.status.set(ch.rank, tag, min(size, len(o.Buf)), nil)
	if size != len(o.Buf) {
		o.status.Err = ch.lengthError(tag, size, len(o.Buf))
	}
	ch.context.engine.finish(o)
}

func (ch *channel) lengthError(tag, size, room int) error {
	switch {
	case size > room:
		return fmt.Errorf("%w: rank %d sent %d bytes and the buffer holds %d; use a larger one, or Probe for the size",
			ErrTruncated, ch.rank, size, room)
	case ch.context.hints.ExactLength && !isCollectiveTag(tag):
		return fmt.Errorf("%w: mpi_assert_exact_length is set, but rank %d sent %d bytes for a buffer of %d",
			ErrAssertion, ch.rank, size, room)
	}
	return nil
}

// overtaken reports whether a message that the receive o would have matched has
// gone to a later receive, or was dropped.
func (o *op) overtaken() bool {
	if o.Rank != AnySource {
		return o.channel.queue(o.Tag).taken > o.order
	}
	for _, ch := range o.context.channels {
		if ch.queue(o.Tag).taken > o.order {
			return true
		}
	}
	return false
}

// repost puts back a receive that has lost its offer. If it was overtaken
// meanwhile, its next message would be out of order, so it fails with loss.
func (e *Engine) repost(o *op, loss error) {
	switch {
	case o.impatient:
		e.complete(o, o.unfinished(o.excuse))
		return
	case o.exact || !o.context.hints.AllowOvertaking && o.overtaken():
		e.complete(o, o.unfinished(loss))
		return
	case e.finalizing:
		e.complete(o, o.unfinished(nil))
		return
	}
	o.node.unlink()
	if o.Rank == AnySource {
		o.moveTo(nil)
	}
	if e.post(o); o.phase != posted {
		return
	}
	for later := o.queueOf().posted.front(); later != o; later = later.node.following() {
		if later.order > o.order {
			o.node.unlink()
			o.node.insertBefore(&later.node)
			break
		}
	}
}

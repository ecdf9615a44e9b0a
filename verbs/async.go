package verbs

import (
	"context"
	"fmt"

	"github.com/ibex-rdma/ibex/cgo"
)

// EventType says what an asynchronous event reports.
type EventType uint32

// The event types, grouped by the field of [AsyncEvent] that they set.
const (
	EventDeviceFatal EventType = cgo.IBV_EVENT_DEVICE_FATAL // nothing more will complete

	EventCQError EventType = cgo.IBV_EVENT_CQ_ERR // an overrun: completions were lost

	EventQPFatal            EventType = cgo.IBV_EVENT_QP_FATAL
	EventQPRequestError     EventType = cgo.IBV_EVENT_QP_REQ_ERR
	EventQPAccessError      EventType = cgo.IBV_EVENT_QP_ACCESS_ERR
	EventEstablished        EventType = cgo.IBV_EVENT_COMM_EST
	EventSQDrained          EventType = cgo.IBV_EVENT_SQ_DRAINED
	EventPathMigrated       EventType = cgo.IBV_EVENT_PATH_MIG
	EventPathMigrationError EventType = cgo.IBV_EVENT_PATH_MIG_ERR
	EventLastWQEReached     EventType = cgo.IBV_EVENT_QP_LAST_WQE_REACHED // a failed QP will take no more from its SRQ

	EventSRQError        EventType = cgo.IBV_EVENT_SRQ_ERR
	EventSRQLimitReached EventType = cgo.IBV_EVENT_SRQ_LIMIT_REACHED

	EventPortActive       EventType = cgo.IBV_EVENT_PORT_ACTIVE
	EventPortError        EventType = cgo.IBV_EVENT_PORT_ERR
	EventLIDChange        EventType = cgo.IBV_EVENT_LID_CHANGE
	EventPKeyChange       EventType = cgo.IBV_EVENT_PKEY_CHANGE
	EventGIDChange        EventType = cgo.IBV_EVENT_GID_CHANGE
	EventSMChange         EventType = cgo.IBV_EVENT_SM_CHANGE
	EventClientReregister EventType = cgo.IBV_EVENT_CLIENT_REREGISTER
)

// eventElement is the kind of object that an event is about.
type eventElement uint8

const (
	aboutDevice eventElement = iota
	aboutCQ
	aboutQP
	aboutSRQ
	aboutPort
)

var eventTypes = map[EventType]struct {
	about eventElement
	text  string
}{
	EventDeviceFatal:        {aboutDevice, "device failed or was removed"},
	EventCQError:            {aboutCQ, "overrun or other error"},
	EventQPFatal:            {aboutQP, "fatal error"},
	EventQPRequestError:     {aboutQP, "invalid request from the peer"},
	EventQPAccessError:      {aboutQP, "access violation by the peer"},
	EventEstablished:        {aboutQP, "communication established"},
	EventSQDrained:          {aboutQP, "send queue drained"},
	EventPathMigrated:       {aboutQP, "path migrated"},
	EventPathMigrationError: {aboutQP, "path migration failed"},
	EventLastWQEReached:     {aboutQP, "last receive reached"},
	EventSRQError:           {aboutSRQ, "fatal SRQ error"},
	EventSRQLimitReached:    {aboutSRQ, "limit reached"},
	EventPortActive:         {aboutPort, "link up"},
	EventPortError:          {aboutPort, "link down"},
	EventLIDChange:          {aboutPort, "LID changed"},
	EventPKeyChange:         {aboutPort, "partition table changed"},
	EventGIDChange:          {aboutPort, "GID table changed"},
	EventSMChange:           {aboutPort, "subnet manager changed"},
	EventClientReregister:   {aboutPort, "subnet manager asks clients to register again"},
}

func (t EventType) String() string {
	if known, ok := eventTypes[t]; ok {
		return known.text
	}
	return fmt.Sprintf("event %d", uint32(t))
}

// AsyncEvent is news that belongs to no work request. Type decides which other
// field is set. The object that it names may have been closed since.
type AsyncEvent struct {
	Type EventType
	Port PortNum
	QPN  QPN
	CQ   CQID
	SRQ  SRQID
}

func (e AsyncEvent) String() string {
	switch eventTypes[e.Type].about {
	case aboutCQ:
		return fmt.Sprintf("CQ %d: %s", e.CQ, e.Type)
	case aboutQP:
		return fmt.Sprintf("QP %d: %s", e.QPN, e.Type)
	case aboutSRQ:
		return fmt.Sprintf("SRQ %d: %s", e.SRQ, e.Type)
	case aboutPort:
		return fmt.Sprintf("port %d: %s", e.Port, e.Type)
	default:
		return e.Type.String()
	}
}

func readAsyncEvent(raw *cgo.AsyncEvent) AsyncEvent {
	e := AsyncEvent{Type: EventType(raw.Type)}
	switch eventTypes[e.Type].about {
	case aboutCQ:
		e.CQ = CQID(raw.CQ().Tag)
	case aboutQP:
		e.QPN = QPN(raw.QP().Number)
	case aboutSRQ:
		e.SRQ = SRQID(raw.SRQ().Tag)
	case aboutPort:
		e.Port = PortNum(raw.Port())
	case aboutDevice:
	}
	return e
}

// AsyncFD returns a descriptor that is readable while TryAsyncEvent has an
// event, for a caller's own epoll, or -1 once closed. The caller must not read
// or close it.
func (d *Device) AsyncFD() int { return d.events.descriptor() }

const callGetAsyncEvent = "ibv_get_async_event"

// TryAsyncEvent takes and acknowledges an event if there is one. It never blocks.
func (d *Device) TryAsyncEvent() (event AsyncEvent, ok bool, err error) {
	err = d.h.use(callGetAsyncEvent, func(raw *cgo.Context) error {
		if err := raw.GetAsyncEvent(&d.taken); err != nil {
			return unlessEmpty(callGetAsyncEvent, err)
		}
		defer d.taken.Ack()
		event, ok = readAsyncEvent(&d.taken), true
		return nil
	})
	return event, ok, err
}

// WaitAsyncEvent is like TryAsyncEvent, but sleeps in Go's netpoller until
// there is an event, the context ends or the device is closed.
func (d *Device) WaitAsyncEvent(ctx context.Context) (AsyncEvent, error) {
	return awaitEvent(ctx, callGetAsyncEvent, &d.events, d.TryAsyncEvent)
}

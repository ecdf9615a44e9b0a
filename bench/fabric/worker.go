package fabric

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ibex-rdma/ibex/bench"
	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/session"
	"github.com/ibex-rdma/ibex/verbs"
)

const (
	orderTag = iota
	replyTag

	maxMessage = 256 << 10
)

// An order is a worker's share of a step. One with no flows only asks about its ports.
type order struct {
	Dismiss        bool
	Step, Rail     int
	Flows          []flow
	Size           int
	Span, Patience time.Duration
}

type reply struct {
	Host    string
	Trouble string          // why there are no ports
	Ports   []result.Port   // by rail, in answer to an order with no flows
	Records []result.Record // one for each flow
}

func send[T order | reply](ctx context.Context, c *session.Comm, rank, tag int, message T) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return c.Send(ctx, text, rank, tag)
}

func receive[T order | reply](ctx context.Context, c *session.Comm, rank, tag int) (message T, err error) {
	text := make([]byte, maxMessage)
	status, err := c.Recv(ctx, text, rank, tag)
	if err == nil {
		err = json.Unmarshal(text[:status.Bytes], &message)
	}
	return message, err
}

// A worker carries out rank 0's orders.
type worker struct {
	control *session.Comm
	only    string // NAME or NAME:PORT, if not all ports are to be tested
	ports   []*port
}

type port struct {
	device   string
	number   verbs.PortNum
	software bool
	session  *session.Session
	err      error  // why there is no session
	retries  uint64 // at the start
}

func (p *port) name() string { return p.device + ":" + strconv.Itoa(int(p.number)) }

func (w *worker) serve(ctx context.Context) error {
	var base reply
	base.Host, _ = os.Hostname() // the rank tells nameless hosts apart
	if err := w.findPorts(); err != nil {
		base.Trouble = err.Error()
	}
	for rail, p := range w.ports {
		p.retries, _ = bench.Retries(p.device, p.number) // a port without counters can still be timed
		p.session, p.err = session.Init(ctx, session.Options{Name: "ib_bench rail " + strconv.Itoa(rail), Link: "rc", Device: p.name()})
		if p.err == nil {
			defer finalize(p.session)
		}
	}
	for {
		o, err := receive[order](ctx, w.control, 0, orderTag)
		if err != nil || o.Dismiss {
			return err
		}
		r := base
		if len(o.Flows) == 0 {
			r.Ports = w.describe()
		} else {
			r.Records = w.measure(ctx, o)
		}
		if err := send(ctx, w.control, 0, replyTag, r); err != nil {
			return err
		}
	}
}

// findPorts lists ports that are down too, so that the others keep their rails.
func (w *worker) findPorts() error {
	devices, err := verbs.Devices()
	if err != nil {
		return err
	}
	for _, name := range devices {
		attr := verbs.DeviceAttr{Ports: 1} // if it does not open, its session will say why
		if device, err := verbs.Open(name); err == nil {
			attr = device.Attr()
			device.Close()
		}
		for n := range attr.Ports {
			p := &port{device: name, number: verbs.PortNum(n + 1), software: attr.Software}
			if slices.Contains([]string{"", name, p.name()}, w.only) {
				w.ports = append(w.ports, p)
			}
		}
	}
	if len(w.ports) == 0 {
		return fmt.Errorf("it has no %s, only %s", w.only, strings.Join(devices, ", "))
	}
	return nil
}

func (w *worker) describe() []result.Port {
	ports := make([]result.Port, len(w.ports))
	for i, p := range w.ports {
		ports[i] = result.Port{Device: p.name(), Software: p.software}
		if now, err := bench.Retries(p.device, p.number); err == nil && now > p.retries {
			ports[i].Retries = now - p.retries
		}
		if p.err != nil {
			ports[i].Error = p.err.Error()
		}
	}
	return ports
}

func (w *worker) measure(ctx context.Context, o order) []result.Record {
	ctx, cancel := context.WithTimeout(ctx, o.Span+o.Patience)
	defer cancel()
	records := make([]result.Record, len(o.Flows))
	var flows sync.WaitGroup
	for i, f := range o.Flows {
		flows.Go(func() {
			var err error
			if records[i], err = f.run(ctx, w.ports[o.Rail].session, o); err != nil {
				records[i].Error = err.Error()
				if ctx.Err() != nil {
					records[i].Error = fmt.Sprintf("not done in %v (see --timeout): %v", o.Span+o.Patience, err)
				}
			}
		})
	}
	flows.Wait()
	return records
}

// run gives the flow a communicator, so that what a failure leaves behind reaches no later one.
func (f flow) run(ctx context.Context, s *session.Session, o order) (result.Record, error) {
	world, err := s.Group(ctx, session.WorldSet)
	if err != nil {
		return result.Record{}, err
	}
	ends, err := world.Include(f.From, f.To)
	if err != nil {
		return result.Record{}, err
	}
	comm, err := s.NewComm(ctx, ends, fmt.Sprint(o.Step, f), nil)
	if err != nil {
		return result.Record{}, err
	}
	defer comm.Free()
	return bench.Flow(ctx, comm, o.Size, o.Span)
}

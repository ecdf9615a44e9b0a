package session

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/loop"
	"github.com/ibex-rdma/ibex/link/shm"
	"github.com/ibex-rdma/ibex/link/tcp"
	"github.com/ibex-rdma/ibex/qp"
	"github.com/ibex-rdma/ibex/rndv"
)

// startNetwork opens the allowed links and starts the engine on them.
func (s *Session) startNetwork() error {
	host, names := s.engine.Host(), s.options.Links()
	var working, offered []link.Link
	var failures []error
	mandatory := false
	for _, name := range names {
		l, err := openLink(name, host, s.options)
		if err == nil {
			working = append(working, l)
		} else {
			l = absentLink{name: name, err: err}
			failures = append(failures, fmt.Errorf("link %s: %w", name, err))
			mandatory = mandatory || name == "rc" && s.options.Device != ""
		}
		offered = append(offered, l)
	}
	if mandatory || len(working) == 0 {
		for _, l := range working {
			failures = append(failures, l.Close())
		}
		return errors.Join(failures...)
	}
	n := &network{engine: s.engine, rank: rndv.PeerID(s.job.Rank()), self: loop.Open(host)}
	s.engine.Start(append(working, n.self), func() rndv.Network {
		n.port = s.job.Open(s.options.Name, host, offered, func(rank int, c link.Connection, err error) {
			s.engine.Attach(rndv.PeerID(rank), c, err)
		})
		return n
	})
	return nil
}

func openLink(name string, host link.Host, o config.Options) (link.Link, error) {
	switch name {
	case "shm":
		return shm.Open(host)
	case "tcp":
		return tcp.Open(host)
	}
	return qp.Open(host, qp.Config{
		Device: o.Device, Interface: o.Interface, GIDIndex: o.GIDIndex,
		ServiceLevel: o.ServiceLevel, TrafficClass: o.TrafficClass, PKey: o.PKey,
		RegistrationCache: o.RegistrationCache, Logger: o.Logger,
	})
}

// absentLink stands in for a link that would not open, so that the reason shows
// wherever a connection has to do without it. Only mesh sees it.
type absentLink struct {
	link.Link
	name string
	err  error
}

func (l absentLink) Name() string { return l.name }

func (l absentLink) Connect(context.Context, link.Handshake) (link.Conn, error) { return nil, l.err }

// network connects an engine to the other ranks through mesh, and to itself.
type network struct {
	engine    *rndv.Engine
	rank      rndv.PeerID
	port      *mesh.Port
	self      *loop.Link
	attaching sync.WaitGroup
}

func (n *network) Connect(id rndv.PeerID) {
	if id != n.rank {
		n.port.Connect(int(id))
		return
	}
	n.attaching.Go(func() { n.engine.Attach(id, n.self.Connection(), nil) })
}

func (n *network) Close(cause error) {
	n.port.Close(cause)
	n.attaching.Wait()
}

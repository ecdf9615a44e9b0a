// Package stack assembles an engine, its links and its means of connecting.
package stack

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

// Stack is a running engine. The engine's teardown closes the rest.
type Stack struct {
	Engine *rndv.Engine
	Door   *mesh.Door
}

// Open starts an engine on the links that the resolved options allow. It fills
// in what cfg takes from them. Without a job, the engine has only guests.
func Open(o config.Options, cfg rndv.Config, job *mesh.Job) (_ Stack, err error) {
	if cfg.Sleeper, err = link.NewSleeper(); err != nil {
		return Stack{}, err
	}
	cfg.Linger, cfg.Grace = o.Linger, o.Grace
	engine := rndv.New(cfg)
	host := engine.Host()
	working, offered, err := openLinks(host, o, cfg.Strangers)
	if err != nil {
		return Stack{}, errors.Join(err, cfg.Sleeper.Close())
	}
	n := &meshNetwork{door: mesh.NewDoor(host, offered, o.Liveness, o.Logger)}
	Start(engine, cfg.Self, working, func() rndv.Network {
		if job != nil {
			n.port = job.Open(o.Name, host, offered, func(rank int, c link.Connection, err error) {
				engine.Attach(rndv.PeerID(rank), c, err)
			})
		}
		return n
	})
	return Stack{engine, n.door}, nil
}

// Start is [rndv.Engine.Start] with the link to oneself added.
func Start(engine *rndv.Engine, rank rndv.PeerID, links []link.Link, open func() rndv.Network) {
	n := &network{engine: engine, rank: rank, self: loop.Open(engine.Host())}
	engine.Start(append(links, n.self), func() rndv.Network {
		n.others = open()
		return n
	})
}

// openLinks returns the links that opened, and all that are allowed.
func openLinks(host link.Host, o config.Options, strangers bool) (working, offered []link.Link, err error) {
	var failures []error
	mandatory := false
	for _, name := range o.Links() {
		l, err := openLink(name, host, o, strangers)
		if err == nil {
			working = append(working, l)
		} else {
			l = absentLink{name: name, err: err}
			failures = append(failures, fmt.Errorf("link %s: %w", name, err))
			mandatory = mandatory || name == "rc" && o.Device != ""
		}
		offered = append(offered, l)
	}
	if mandatory || len(working) == 0 {
		for _, l := range working {
			failures = append(failures, l.Close())
		}
		return nil, nil, errors.Join(failures...)
	}
	return working, offered, nil
}

func openLink(name string, host link.Host, o config.Options, strangers bool) (link.Link, error) {
	switch name {
	case "shm":
		if strangers {
			return shm.OpenForStrangers(host)
		}
		return shm.Open(host)
	case "tcp":
		return tcp.Open(host)
	}
	return qp.Open(host, qp.Config{
		Device: o.Device, Interface: o.Interface, GIDIndex: o.GIDIndex,
		ServiceLevel: o.ServiceLevel, TrafficClass: o.TrafficClass, PKey: o.PKey,
		RegistrationCache: o.RegistrationCache, Logger: o.Logger, Strangers: strangers,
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

// meshNetwork reaches other processes.
type meshNetwork struct {
	port *mesh.Port // nil without a job
	door *mesh.Door
}

func (n *meshNetwork) Connect(id rndv.PeerID) { n.port.Connect(int(id)) }

func (n *meshNetwork) Close(cause error) {
	if n.port != nil {
		n.port.Close(cause)
	}
	n.door.Close(cause)
}

// network connects an engine to the others, and to itself.
type network struct {
	engine    *rndv.Engine
	rank      rndv.PeerID
	others    rndv.Network
	self      *loop.Link
	attaching sync.WaitGroup
}

func (n *network) Connect(id rndv.PeerID) {
	if id != n.rank {
		n.others.Connect(id)
		return
	}
	n.attaching.Go(func() { n.engine.Attach(id, n.self.Connection(), nil) })
}

func (n *network) Close(cause error) {
	n.others.Close(cause)
	n.attaching.Wait()
}

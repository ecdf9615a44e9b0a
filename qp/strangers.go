package qp

import "github.com/ibex-rdma/ibex/verbs"

// With Config.Strangers nothing allows remote access, so the probe cannot be a
// write. It is a note instead, padded to a full packet.

// stampPadding marks a send whose bytes are no frame.
const stampPadding = stampGoodbye << 1

// remote returns the given remote access, or none for strangers.
func (s *settings) remote(access verbs.Access) verbs.Access {
	if s.Strangers {
		return 0
	}
	return access
}

// probeTarget is where the peer's probe may write.
func (d *domain) probeTarget() verbs.RemoteAddr {
	if d.link.Strangers {
		return verbs.RemoteAddr{}
	}
	return d.scratch.remote
}

// addProbe adds the request of a probe, for the caller to give its bytes.
func (c *conn) addProbe(to verbs.RemoteAddr) *verbs.SendWR {
	wr := c.add(request{kind: kindProbe}, verbs.OpWrite)
	if c.link.Strangers {
		wr.Opcode, wr.Imm = verbs.OpSendImm, uint32(c.credit.spend()|stampPadding)
	} else {
		wr.Remote = to
	}
	return wr
}

// discard ends a connection that was never handed out. A stranger may have taken
// receives by now, which only a drain gets back; other peers have taken none.
// On a broken hub a drain would never end.
func (c *conn) discard() error {
	if !c.link.Strangers || !c.activated || c.hub.broken != nil {
		return c.destroy()
	}
	c.phase = open
	c.Cut()
	return nil
}

package session

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/ibex-rdma/ibex/internal/mesh"
	"github.com/ibex-rdma/ibex/internal/mesh/channel"
)

// Join turns a connection that the program already has into a communicator of
// two, while the other end does the same with the same key. Which end is rank 0
// is chosen at random. conn only introduces the two, and is the program's again
// when Join returns, with no deadline set; one end must be able to reach a new
// port at the other's address.
func (s *Session) Join(ctx context.Context, conn net.Conn, key string, info Info) (*Comm, error) {
	if err := s.checkCall(ctx, key, info); err != nil {
		return nil, err
	}
	mine := introduction{Magic: joinMagic}
	rand.Read(mine.Nonce[:])
	l, err := s.listen(netip.AddrPortFrom(channel.IP(conn.LocalAddr()), 0).String(), mine.pass(key))
	if err != nil {
		return nil, err
	}
	defer l.Close()
	mine.Port = l.Addr().(*net.TCPAddr).AddrPort().Port()

	var theirs introduction
	if err := swap(ctx, conn, mine, &theirs); err != nil {
		return nil, s.doorError("Join", err)
	}
	if theirs.Magic != joinMagic {
		return nil, s.doorError("Join", channel.ErrStranger)
	}
	// The end that dials reports how that went, or the other could wait for ever.
	var comm *Comm
	var failed, theyFailed bool
	dials := bytes.Compare(mine.Nonce[:], theirs.Nonce[:]) > 0
	if dials {
		comm, err = s.dial(ctx, netip.AddrPortFrom(channel.IP(conn.RemoteAddr()), theirs.Port).String(), theirs.pass(key), info)
		failed = err != nil
	}
	switch err = cmp.Or(err, s.doorError("Join", swap(ctx, conn, failed, &theyFailed))); {
	case err == nil && theyFailed:
		return nil, s.doorError("Join", fmt.Errorf("the other end could not connect to %s; check that both have the same key", l.Addr()))
	case err == nil && !dials:
		return l.Accept(ctx, info)
	case err != nil && comm != nil:
		comm.Free()
		return nil, err
	}
	return comm, err
}

var joinMagic = [8]byte{'i', 'b', 'e', 'x', 'j', 'o', 'i', 'n'}

// introduction is what each end of a Join first sends.
type introduction struct {
	Magic [8]byte
	Nonce [16]byte
	Port  uint16
}

// pass admits only the process that has read this introduction.
func (i introduction) pass(key string) mesh.Pass {
	return mesh.Pass{Key: key, Service: fmt.Sprintf("join %x", i.Nonce)}
}

// swap writes and reads at once, since conn may have no buffer.
func swap[T any](ctx context.Context, conn net.Conn, mine T, theirs *T) error {
	ctx, cancel := context.WithCancel(ctx)
	interrupted := make(chan struct{})
	context.AfterFunc(ctx, func() {
		_ = conn.SetDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	written := make(chan error, 1)
	go func() { written <- binary.Write(conn, binary.BigEndian, mine) }()
	err := binary.Read(conn, binary.BigEndian, theirs)
	if err != nil {
		err = cmp.Or(ctx.Err(), err)
		cancel()
	}
	err = cmp.Or(err, <-written)
	cancel()
	<-interrupted
	_ = conn.SetDeadline(time.Time{}) // fails only if conn has been closed
	return err
}

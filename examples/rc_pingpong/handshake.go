package main

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/ibex-rdma/ibex/verbs"
)

// address is what each end must know of the other.
type address struct {
	lid verbs.LID
	qpn verbs.QPN
	psn verbs.PSN
	gid verbs.GID
}

func (a address) String() string {
	return fmt.Sprintf("LID %#04x, QPN %#06x, PSN %#06x, GID %s", a.lid, a.qpn, a.psn, a.gid)
}

// On the socket, both messages are C strings of a fixed length.
const (
	addressFormat = "%04x:%06x:%06x:%32x\x00"
	addressLength = 4 + 1 + 6 + 1 + 6 + 1 + 32 + 1
	done          = "done\x00"
)

func writeAddress(w io.Writer, a address) error {
	_, err := fmt.Fprintf(w, addressFormat, a.lid, a.qpn, a.psn, a.gid[:])
	return err
}

func readAddress(r io.Reader) (a address, err error) {
	var text [addressLength]byte
	if _, err := io.ReadFull(r, text[:]); err != nil {
		return a, err
	}
	var gid []byte
	if _, err := fmt.Sscanf(string(text[:]), addressFormat, &a.lid, &a.qpn, &a.psn, &gid); err != nil || len(gid) != len(a.gid) {
		return a, fmt.Errorf("the peer is no rc_pingpong: it sent %q", text[:])
	}
	a.gid = verbs.GID(gid)
	return a, nil
}

// role is the side that an end takes, with its way of reaching the other.
type role struct {
	serves bool
	open   func(context.Context) (net.Conn, error)
}

func client(server string) role {
	return role{open: func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", server) }}
}

func server(listener net.Listener) role {
	return role{serves: true, open: func(ctx context.Context) (net.Conn, error) {
		defer context.AfterFunc(ctx, func() { listener.Close() })()
		return listener.Accept()
	}}
}

// meet swaps addresses and connects the queue pair. The server answers only
// once it is ready to receive, so the client may send as soon as it has heard.
func (r role) meet(ctx context.Context, end *endpoint) (remote address, err error) {
	conn, err := r.open(ctx)
	if err != nil {
		return remote, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	if !r.serves {
		if err := writeAddress(conn, end.local); err != nil {
			return remote, err
		}
	}
	if remote, err = readAddress(conn); err != nil {
		return remote, err
	}
	if err := end.connect(remote); err != nil {
		return remote, err
	}
	if !r.serves {
		_, err = io.WriteString(conn, done)
		return remote, err
	}
	if err := writeAddress(conn, end.local); err != nil {
		return remote, err
	}
	_, err = io.ReadFull(conn, make([]byte, len(done)))
	return remote, err
}

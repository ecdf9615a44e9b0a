package linktest

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/link"
)

var (
	loopback    = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	errPeerLeft = errors.New("the peer's Connect has returned")
)

// Handshake is one end of a [link.Handshake] inside one process.
type Handshake struct {
	// Remote makes the peer seem to be on another host. Set it at both ends.
	Remote bool

	leader bool
	peer   *Handshake
	inbox  chan link.Endpoint
	done   chan struct{}
}

// Handshakes returns the two ends of a handshake.
func Handshakes() (leader, follower *Handshake) {
	// An end can be one Swap ahead of the other, so two endpoints may be waiting.
	leader = &Handshake{leader: true, inbox: make(chan link.Endpoint, 2), done: make(chan struct{})}
	follower = &Handshake{peer: leader, inbox: make(chan link.Endpoint, 2), done: make(chan struct{})}
	leader.peer = follower
	return leader, follower
}

// Done tells the peer that this end's Connect has returned.
func (h *Handshake) Done() { close(h.done) }

// Close follows both ends' use, and closes files that were sent but not taken.
func (h *Handshake) Close() {
	for len(h.inbox) > 0 {
		closeFiles(<-h.inbox)
	}
}

func (h *Handshake) Leader() bool                      { return h.leader }
func (h *Handshake) PassesFiles() bool                 { return !h.Remote }
func (h *Handshake) Addrs() (local, remote netip.Addr) { return loopback, loopback }

func (h *Handshake) Swap(ctx context.Context, mine link.Endpoint) (link.Endpoint, error) {
	if h.Remote && len(mine.Files) > 0 {
		return link.Endpoint{}, errors.New("files cannot pass to another host")
	}
	sent := link.Endpoint{Data: slices.Clone(mine.Data)}
	for _, file := range mine.Files {
		copied, err := duplicate(file)
		if err != nil {
			closeFiles(sent)
			return link.Endpoint{}, err
		}
		sent.Files = append(sent.Files, copied)
	}
	return h.exchange(ctx, sent)
}

// exchange gives sent, files and all, to the peer and waits for its answer.
func (h *Handshake) exchange(ctx context.Context, sent link.Endpoint) (link.Endpoint, error) {
	h.peer.inbox <- sent
	select {
	case theirs := <-h.inbox:
		return theirs, nil
	case <-ctx.Done():
		return link.Endpoint{}, ctx.Err()
	case <-h.peer.done:
		if len(h.inbox) > 0 {
			return <-h.inbox, nil
		}
		return link.Endpoint{}, errPeerLeft
	}
}

// Socket has the leader make both ends and hand one over.
func (h *Handshake) Socket(ctx context.Context) (*os.File, error) {
	if !h.leader {
		theirs, err := h.Swap(ctx, link.Endpoint{})
		if err != nil {
			return nil, err
		}
		return theirs.Files[0], nil
	}
	mine, theirs, err := loopbackPair()
	if err != nil {
		return nil, err
	}
	if _, err := h.exchange(ctx, link.Endpoint{Files: []*os.File{theirs}}); err != nil {
		return nil, errors.Join(err, mine.Close())
	}
	return mine, nil
}

func loopbackPair() (a, b *os.File, err error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback.AsSlice()})
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	dialed, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		return nil, nil, err
	}
	defer dialed.Close()
	accepted, err := listener.AcceptTCP()
	if err != nil {
		return nil, nil, err
	}
	defer accepted.Close()
	if a, err = blockingCopy(dialed); err != nil {
		return nil, nil, err
	}
	if b, err = blockingCopy(accepted); err != nil {
		return nil, nil, errors.Join(err, a.Close())
	}
	return a, b, nil
}

// blockingCopy clears O_NONBLOCK first, which keeps the copy out of the netpoller.
func blockingCopy(conn syscall.Conn) (*os.File, error) {
	return copyDescriptor(conn, func(fd int) error { return unix.SetNonblock(fd, false) })
}

func duplicate(file *os.File) (*os.File, error) {
	return copyDescriptor(file, func(int) error { return nil })
}

func copyDescriptor(conn syscall.Conn, prepare func(fd int) error) (*os.File, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied int
	var copyErr error
	err = raw.Control(func(fd uintptr) {
		if copyErr = prepare(int(fd)); copyErr == nil {
			copied, copyErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		}
	})
	if err := errors.Join(err, copyErr); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "handshake"), nil
}

func closeFiles(e link.Endpoint) {
	for _, file := range e.Files {
		_ = file.Close()
	}
}

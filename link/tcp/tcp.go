// Package tcp is the link of last resort: length-prefixed frames and writes over one
// socket for each peer. The sockets stay out of Go's netpoller, which would add a
// thread's wake-up to every hop. It is a building block, not a stable API.
package tcp

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/internal/notice"
	"github.com/ibex-rdma/ibex/link/internal/rawfd"
)

// closeWait bounds how long Close waits for the peers' kernels to acknowledge
// what is on the wire.
const closeWait = time.Second

type tcpLink struct {
	host  link.Host
	board notice.Board
	// epoll holds every socket that is in use, so that one system call polls them
	// all and one descriptor wakes the engine.
	epoll  int
	events [16]unix.EpollEvent
	conns  map[int]*conn // by descriptor
	// lone is the only connection, if there is just one. Poll reads it directly,
	// which saves a system call on every frame.
	lone *conn
	// roomCame says that Arm has yet to report that a refused Reserve would succeed.
	roomCame bool

	// Connections borrow buffers only while they hold part of a frame.
	inboxes, outboxes pool

	targets      map[targetID]*target
	lastTarget   targetID
	spareTargets []*target
}

// Open returns a link with no connections.
func Open(host link.Host) (link.Link, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("tcp: epoll_create1", err)
	}
	return &tcpLink{
		host:     host,
		board:    notice.Board{Notifier: host},
		epoll:    epoll,
		conns:    map[int]*conn{},
		targets:  map[targetID]*target{},
		inboxes:  pool{size: inboxSize},
		outboxes: pool{size: outboxSize},
	}, nil
}

func (*tcpLink) Name() string { return "tcp" }

func (l *tcpLink) Connect(ctx context.Context, h link.Handshake) (link.Conn, error) {
	file, err := h.Socket(ctx)
	if err != nil {
		return nil, fmt.Errorf("tcp: %w", err)
	}
	defer file.Close()
	fd, err := rawfd.Copy(file)
	if err != nil {
		return nil, fmt.Errorf("tcp: %w", err)
	}
	if err := tune(fd); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	local, remote := h.Addrs()
	c := &conn{link: l, fd: fd, path: fmt.Sprintf("TCP from %s to %s", local, remote)}
	l.host.Lock()
	defer l.host.Unlock()
	// Registering now, for nothing, leaves Start with no step that can fail.
	if err := unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: muted, Fd: int32(fd)}); err != nil {
		return nil, errors.Join(os.NewSyscallError("tcp: epoll_ctl", err), unix.Close(fd))
	}
	l.conns[fd] = c
	l.noteLone()
	return c, nil
}

// noteLone follows each change to conns.
func (l *tcpLink) noteLone() {
	l.lone = nil
	if len(l.conns) == 1 {
		for _, l.lone = range l.conns {
			break
		}
	}
}

func (l *tcpLink) Poll() bool {
	busy := l.board.Deliver()
	if len(l.conns) == 0 {
		return busy
	}
	if c := l.lone; c != nil && c.phase == open && !c.sending() {
		return c.receive() || busy
	}
	for _, event := range ready(l.epoll, l.events[:]) {
		l.conns[int(event.Fd)].serve(event.Events)
		busy = true
	}
	return busy
}

func (l *tcpLink) Arm() bool {
	if l.roomCame {
		l.roomCame = false
		return false
	}
	// If the sleeper cannot watch, the engine keeps polling rather than hang.
	return l.board.Arm() && l.host.WatchOnce(l.epoll) == nil
}

func (*tcpLink) Adopt(*link.Memory)  {}
func (*tcpLink) Forget(*link.Memory) {}

func (l *tcpLink) Close() error {
	l.host.Unwatch(l.epoll)
	deadline := time.Now().Add(closeWait)
	var errs []error
	for _, c := range l.conns {
		for c.phase == lingering && onTheWire(c.fd) && c.discardInput() && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
		errs = append(errs, c.release())
	}
	return errors.Join(append(errs, unix.Close(l.epoll))...)
}

// pool keeps a few buffers of one size.
type pool struct {
	size int
	free [][]byte
}

const poolDepth = 8

func (p *pool) get() []byte {
	if len(p.free) == 0 {
		return make([]byte, p.size)
	}
	buf := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	return buf
}

// put takes back *buf, if there is one, and clears it.
func (p *pool) put(buf *[]byte) {
	if *buf != nil && len(p.free) < poolDepth {
		p.free = append(p.free, *buf)
	}
	*buf = nil
}

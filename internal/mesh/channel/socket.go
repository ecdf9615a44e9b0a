package channel

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// MaxFiles is the most descriptors that one message may carry.
const MaxFiles = 32

// PassesFiles reports whether messages may carry files.
func (c *Channel) PassesFiles() bool {
	_, ok := c.conn.(*net.UnixConn)
	return ok
}

// Ends returns the socket's addresses.
func (c *Channel) Ends() (local, remote net.Addr) { return c.conn.LocalAddr(), c.conn.RemoteAddr() }

// Addrs returns the IP addresses of the two ends.
func (c *Channel) Addrs() (local, remote netip.Addr) {
	return IP(c.conn.LocalAddr()), IP(c.conn.RemoteAddr())
}

// IP gives loopback for an address that has no IP, such as a Unix socket's.
func IP(addr net.Addr) netip.Addr {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// withFD runs f on a descriptor without changing its blocking mode, as Fd would.
func withFD(c syscall.Conn, f func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	err = raw.Control(func(fd uintptr) { inner = f(int(fd)) })
	return errors.Join(err, inner)
}

func (c *Channel) writeFiles(b []byte, files []*os.File) error {
	conn, ok := c.conn.(*net.UnixConn)
	if !ok || len(files) > MaxFiles {
		return fmt.Errorf("cannot pass %d descriptors over %s", len(files), c.conn.LocalAddr().Network())
	}
	defer runtime.KeepAlive(files)
	fds := make([]int, len(files))
	for i, f := range files {
		if err := withFD(f, func(fd int) error { fds[i] = fd; return nil }); err != nil {
			return err
		}
	}
	n, _, err := conn.WriteMsgUnix(b, unix.UnixRights(fds...), nil)
	if err == nil && n < len(b) {
		_, err = conn.Write(b[n:])
	}
	return err
}

// readFiles is Read, and also returns the descriptors that came with the bytes.
func (c *Channel) readFiles(b []byte) (int, []*os.File, error) {
	conn, ok := c.conn.(*net.UnixConn)
	if !ok {
		n, err := c.conn.Read(b)
		return n, nil, err
	}
	oob := make([]byte, unix.CmsgSpace(4*MaxFiles))
	n, oobn, _, _, err := conn.ReadMsgUnix(b, oob)
	if err != nil {
		return 0, nil, err
	}
	controls, err := unix.ParseSocketControlMessage(oob[:oobn])
	var files []*os.File
	for _, control := range controls {
		fds, _ := unix.ParseUnixRights(&control)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "peer"))
		}
	}
	return n, files, err
}

// Post is Send, without files, for a caller that cannot wait. If the kernel has
// no room for m, the channel is closed.
func (c *Channel) Post(m Message) error {
	if c.closed.Load() {
		return net.ErrClosed
	}
	socket, ok := c.conn.(syscall.Conn)
	if !ok {
		return c.Send(m)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	b, n := m.marshal(), 0
	err := withFD(socket, func(fd int) (err error) {
		n, err = unix.SendmsgN(fd, b, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		return os.NewSyscallError("sendmsg", err)
	})
	if errors.Is(err, unix.EAGAIN) || err == nil && n < len(b) {
		c.Close()
		return errors.New("the peer has left too many messages unread")
	}
	return err
}

// watch has the kernel find a cut wire. The peer's kernel answers the probes,
// so a stopped process stays alive.
func watch(conn net.Conn, liveness time.Duration) error {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	// A send just before the probes give up starts the time-out again, so it must
	// fit twice. The second is for the interval between probes.
	timeout := max((liveness-time.Second)/2, time.Second)
	return errors.Join(
		tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: min(timeout/2, time.Hour), Interval: time.Second}),
		setUserTimeout(tcp, min(timeout, 24*time.Hour)))
}

func setUserTimeout(tcp *net.TCPConn, d time.Duration) error {
	return withFD(tcp, func(fd int) error {
		return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(d.Milliseconds())))
	})
}

// Detach ends a TCP channel and returns its socket: non-blocking, outside Go's
// netpoller, and with no time-out, which a stopped peer's full window would trip.
func (c *Channel) Detach() (*os.File, error) {
	defer c.conn.Close()
	tcp, ok := c.conn.(*net.TCPConn)
	if !ok {
		return nil, errors.New("not a TCP connection")
	}
	var dup int
	if err := errors.Join(tcp.SetKeepAlive(false), setUserTimeout(tcp, 0)); err != nil {
		return nil, err
	}
	if err := withFD(tcp, func(fd int) (err error) {
		dup, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return os.NewSyscallError("dup", err)
	}); err != nil {
		return nil, err
	}
	// os.NewFile keeps only blocking descriptors out of the netpoller.
	blockErr := unix.SetNonblock(dup, false)
	file := os.NewFile(uintptr(dup), "tcp")
	if err := errors.Join(blockErr, unix.SetNonblock(dup, true)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// maxLinger bounds how long a closed channel keeps its socket.
const maxLinger = time.Minute

// Close ends the channel at once. The peer still receives what was sent.
func (c *Channel) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	tcp, ok := c.conn.(*net.TCPConn)
	if !ok || !unacknowledged(tcp) {
		return c.conn.Close()
	}
	// A closed socket answers data with a reset and stops retransmitting, so ours
	// stays open until the peer's kernel has everything.
	_ = tcp.CloseRead()
	_ = tcp.SetWriteDeadline(time.Unix(1, 0))
	go func() {
		for pause := time.Millisecond; pause < maxLinger/2 && unacknowledged(tcp); pause *= 2 {
			time.Sleep(pause)
		}
		tcp.Close()
	}()
	return nil
}

func unacknowledged(tcp *net.TCPConn) bool {
	var info *unix.TCPInfo
	err := withFD(tcp, func(fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err
	})
	return err == nil && info.State != unix.BPF_TCP_CLOSE && info.Unacked+info.Notsent_bytes > 0
}

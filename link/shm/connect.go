package shm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/memfd"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/internal/rawfd"
)

// rings is what a connection's memfd holds. The leader writes the first.
type rings [2]ring

const ringsSize = int(unsafe.Sizeof(rings{}))

// The leader's files. Each end puts its shared doorbell, if it has one, ahead of them.
const (
	ringsFile = iota
	socketFile
	leaderFiles
)

func (l *shmLink) Connect(ctx context.Context, h link.Handshake) (link.Conn, error) {
	if !h.PassesFiles() {
		return nil, errors.New("shm: the peer is on another host, or in a container that shares no socket with this one")
	}
	c := &conn{link: l, peerBell: -1, files: -1}
	join := c.follow
	if h.Leader() {
		join = c.lead
	}
	err := join(ctx, h)
	if err == nil {
		_, err = swap(ctx, h, 0) // neither end succeeds unless both have
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("shm: %w", err), c.release())
	}
	l.host.Lock()
	defer l.host.Unlock()
	made := link.Conn(c)
	if l.strangers != nil {
		if err := l.strangers.connect(c); err != nil {
			return nil, errors.Join(err, c.release())
		}
		made = link.FramesOnly(c)
	}
	l.conns[c] = struct{}{}
	return made, nil
}

func (c *conn) lead(ctx context.Context, h link.Handshake) error {
	memory, err := memfd.Create("ibex-rings", ringsSize)
	if err != nil {
		return err
	}
	defer memory.Close()
	if err := c.mapRings(memory, 0); err != nil {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	c.files = pair[0]
	socket := os.NewFile(uintptr(pair[1]), "shm socket")
	defer socket.Close()
	bells := c.link.sharedBells()
	theirs, err := swap(ctx, h, len(bells), append(bells, memory, socket)...)
	if err != nil {
		return err
	}
	defer closeAll(theirs)
	return c.keepBell(theirs)
}

func (c *conn) keepBell(bells []*os.File) (err error) {
	if len(bells) > 0 {
		c.peerBell, err = rawfd.Copy(bells[0])
	}
	return err
}

func (c *conn) follow(ctx context.Context, h link.Handshake) error {
	bells := c.link.sharedBells()
	theirs, err := swap(ctx, h, len(bells)+leaderFiles, bells...)
	if err != nil {
		return err
	}
	defer closeAll(theirs)
	if err := c.keepBell(theirs[:len(bells)]); err != nil {
		return err
	}
	theirs = theirs[len(bells):]
	if c.files, err = rawfd.Copy(theirs[socketFile]); err != nil {
		return err
	}
	return c.mapRings(theirs[ringsFile], 1)
}

// mapRings maps both rings, and makes c the producer of the one at index side.
func (c *conn) mapRings(file *os.File, side int) error {
	mem, err := memfd.Map(int(file.Fd()), unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return err
	}
	if len(mem) != ringsSize {
		err := fmt.Errorf("the peer's rings take %d bytes, not %d: run one version of ibex at both ends", len(mem), ringsSize)
		return errors.Join(err, unix.Munmap(mem))
	}
	both := (*rings)(unsafe.Pointer(unsafe.SliceData(mem)))
	c.mapping, c.out.ring, c.in.ring = mem, &both[side], &both[1-side]
	return nil
}

// swap sends files, and expects want of them in return.
func swap(ctx context.Context, h link.Handshake, want int, files ...*os.File) ([]*os.File, error) {
	theirs, err := h.Swap(ctx, link.Endpoint{Files: files})
	if err != nil {
		return nil, err
	}
	if len(theirs.Files) != want {
		closeAll(theirs.Files)
		return nil, fmt.Errorf("%d descriptors came from the peer, not %d: check ulimit -n", len(theirs.Files), want)
	}
	return theirs.Files, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/fifo"
	"github.com/ibex-rdma/ibex/internal/memfd"
	"github.com/ibex-rdma/ibex/link"
)

// sliceSize bounds what one Poll copies for a connection, and so how long it
// holds the engine's lock.
const sliceSize = 256 << 10

var (
	errBadKey    = errors.New("shm: the peer's key names memory that it has not shared")
	errPeerEnded = errors.New("shm: the peer ended the connection before a read of its memory was complete")
)

// reader is a connection's view of the peer's adopted memory.
type reader struct {
	mapped map[memoryID][]byte
	reads  fifo.Queue[read]
	due    int // their bytes
}

// read is what remains of a transfer.
type read struct {
	into  []byte
	from  link.Key
	token link.Token
}

func (r *reader) reading() bool { return r.reads.Len() > 0 }

func (c *conn) Read(_ link.Region, part []byte, from link.Key, t link.Token) {
	if !c.ended && c.err == nil {
		c.reads.Push(read{part, from, t})
		c.due += len(part)
		c.addChore()
	}
}

// Write is reached only if the peer made up a key, since no Target has one.
func (c *conn) Write(link.Region, []byte, link.Key, link.Token) { c.fail(errBadKey) }

// copySlice advances the oldest read, and reports whether there was one.
func (c *conn) copySlice() bool {
	if !c.reading() || c.err != nil {
		return false
	}
	r := c.reads.At(0)
	from, err := c.resolve(r.from, len(r.into))
	if err != nil {
		c.fail(err)
		return true
	}
	n := min(len(from), sliceSize)
	c.toProgram.ToProgram(r.into, from[:n], c.due)
	c.due -= n
	r.into = r.into[n:]
	r.from.Addr += uint64(n)
	// The peer may reuse its memory as soon as it has ended the connection. An
	// add, unlike a load, cannot come before the copy's own loads.
	if c.in.producerEnd.Add(0) != 0 {
		c.fail(errPeerEnded)
	} else if len(r.into) == 0 {
		c.sink.Moved(r.token)
		c.reads.Pop()
	}
	return true
}

// resolve returns the size bytes of the peer's memory that key names.
func (c *conn) resolve(key link.Key, size int) ([]byte, error) {
	mem, err := c.lookup(memoryID(key.ID))
	if err != nil {
		return nil, err
	}
	if key.Addr > uint64(len(mem)) || uint64(size) > uint64(len(mem))-key.Addr {
		return nil, errBadKey
	}
	return mem[key.Addr:][:size], nil
}

// lookup maps what the peer has shared until it comes to id. The peer sends a
// descriptor before it uses the id, so there is never anything to wait for.
func (c *conn) lookup(id memoryID) ([]byte, error) {
	for c.mapped[id] == nil {
		if err := c.mapNext(); err != nil {
			return nil, err
		}
	}
	return c.mapped[id], nil
}

func (c *conn) mapNext() error {
	var body [4]byte
	control := make([]byte, unix.CmsgLen(4)) // no room for a second descriptor
	n, controlLen, _, _, err := unix.Recvmsg(c.files, body[:], control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if errors.Is(err, unix.EAGAIN) || err == nil && n == 0 {
		return errBadKey
	} else if err != nil {
		return os.NewSyscallError("shm: recvmsg", err)
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:controlLen]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != 1 {
		return errors.New("shm: the descriptor of the peer's memory did not arrive: check ulimit -n")
	}
	defer unix.Close(fds[0])
	id := memoryID(binary.NativeEndian.Uint32(body[:]))
	if n != len(body) || c.mapped[id] != nil {
		return errBadKey
	}
	mem, err := memfd.Map(fds[0], unix.PROT_READ)
	if err != nil {
		return fmt.Errorf("shm: %w", err)
	}
	if c.mapped == nil {
		c.mapped = map[memoryID][]byte{}
	}
	c.mapped[id] = mem
	return nil
}

// unmapWithdrawn lets go of memory that the peer has forgotten.
func (c *conn) unmapWithdrawn(id memoryID) {
	mem, err := c.lookup(id)
	if err == nil {
		delete(c.mapped, id)
		err = os.NewSyscallError("shm: munmap", unix.Munmap(mem))
	}
	if err != nil {
		c.fail(err)
	}
}

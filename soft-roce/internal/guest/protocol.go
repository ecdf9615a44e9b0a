// Package guest is the VM's first process, and the protocol that the host
// speaks with it over one virtio serial port.
//
// A run goes Hello, Configure, Ready, Start, Started; then streams and signals
// pass until Exited. Failed may replace any message from the guest.
package guest

import (
	"encoding/gob"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Names that both sides must agree on.
const (
	InitPath   = "/softroce-init" // of the init program in the initramfs
	ModulesDir = "/modules"       // of the kernel modules there
	PortName   = "softroce"       // of the serial port
	RootTag    = "root"           // of the 9p export of the host's root
	Device     = "rxe0"
	TempDir    = "/run/tmp" // the guest's own, in its memory
)

// ShareTag names the 9p export of Spec.Shares[i].
func ShareTag(i int) string { return "share" + strconv.Itoa(i) }

// Hostname is the name of the given host.
func Hostname(host int) string { return "host" + strconv.Itoa(host) }

// Addr is the address of the given host, in a range reserved for documentation.
func Addr(host int) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(host + 1)}) }

// MAC is the Ethernet address of the given host.
func MAC(host int) net.HardwareAddr { return net.HardwareAddr{0x02, 0, 0, 0, 0, byte(host + 1)} }

// Addresses in the network that QEMU gives a guest with Spec.Net.
var (
	OutsideNet = netip.MustParsePrefix("10.0.2.0/24")
	OutsideMAC = net.HardwareAddr{0x02, 0, 0, 0, 1, 0}
	Gateway    = netip.MustParseAddr("10.0.2.2") // also stands for the host's loopback
	NameServer = netip.MustParseAddr("10.0.2.3")

	outsideAddr = netip.MustParseAddr("10.0.2.15")
)

// A Spec describes one guest and its command.
type Spec struct {
	Host, Hosts int
	MTU         int
	Shares      []string // writable folders
	Path        string
	Args, Env   []string
	Dir         string
	User        syscall.Credential
	Memlock     int64         // in bytes; zero for no limit
	Net         bool          // the guest has a card with OutsideMAC
	Window      *unix.Winsize // if set, the command gets a terminal of this size
}

// A Kind says what a Message means, and which of its fields count.
type Kind uint8

// Messages from the host.
const (
	Configure Kind = iota + 1 // Spec
	Start                     // Time: the host's clock
	Stdin                     // Data, empty at the end; only in answer to WantStdin
	Signal                    // Signal
	Resize                    // Window
)

// Messages from the guest.
const (
	Hello     Kind = iota + 64
	Ready          // the device works
	Started        // Errno, if the command could not be executed
	WantStdin      // so that unread input never holds up a signal
	Stdout         // Data
	Stderr         // Data
	Exited         // Status, OutOfMemory; all output has been sent and all files written
	Failed         // Data: the reason
)

// A Message is the unit of the protocol.
type Message struct {
	Kind        Kind
	Data        []byte
	Spec        *Spec
	Time        time.Time
	Signal      syscall.Signal
	Window      unix.Winsize
	Errno       syscall.Errno
	Status      syscall.WaitStatus
	OutOfMemory bool
}

// ChunkSize is the most stream data that a message carries.
const ChunkSize = 64 << 10

// A Conn carries messages. Any goroutine may send; one at a time may receive.
type Conn struct {
	sending sync.Mutex
	encoder *gob.Encoder
	decoder *gob.Decoder
}

// NewConn speaks the protocol over port.
func NewConn(port io.ReadWriter) *Conn {
	return &Conn{encoder: gob.NewEncoder(port), decoder: gob.NewDecoder(port)}
}

// Send writes one message.
func (c *Conn) Send(m Message) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.encoder.Encode(m)
}

// Receive reads one message.
func (c *Conn) Receive() (Message, error) {
	var m Message
	err := c.decoder.Decode(&m)
	return m, err
}

package softroce

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/ibex-rdma/ibex/soft-roce/internal/guest"
	"github.com/ibex-rdma/ibex/soft-roce/internal/tool"
)

const (
	// bootTimeout is ample for an emulated guest on a crowded host.
	bootTimeout = 3 * time.Minute
	// lastWords is how long a QEMU that has closed its port gets to say why.
	lastWords = time.Second
)

// A machine is one VM and the command in it.
type machine struct {
	spec    *guest.Spec
	stdin   io.Reader
	output  output
	tty     *terminal // nil if the command gets pipes
	port    net.Conn
	conn    *guest.Conn
	console tail   // the guest's console and QEMU's own messages; read only after stop
	stop    func() // kills QEMU and waits for it; may be called again
	exited  chan struct{}
}

func bootMachine(ctx context.Context, p *plan, files bootFiles, spec *guest.Spec, cable *os.File, out output) (*machine, error) {
	port, guestPort, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer guestPort.Close()
	m := &machine{
		spec: spec, stdin: strings.NewReader(""), output: out,
		port: port, conn: guest.NewConn(port), exited: make(chan struct{}),
	}
	if spec.Host == 0 && p.Stdin != nil {
		m.stdin = p.Stdin
	}
	if tty := asTerminal(m.stdin); p.Terminal && tty != nil {
		m.tty, spec.Window = tty, new(tty.size())
	}

	qemu := exec.CommandContext(ctx, files.qemu, qemuArgs(p, files.kernel.Image(), spec.Host)...)
	qemu.ExtraFiles = []*os.File{files.initramfs, guestPort, cable}
	qemu.Stdout, qemu.Stderr = &m.console, &m.console
	// In a group of its own, Ctrl-C reaches the command and not QEMU.
	qemu.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.Log.Debug("booting", "host", spec.Host, "command", qemu)
	done, err := tool.StartBound(qemu)
	if err != nil {
		port.Close()
		return nil, err
	}
	go func() {
		p.Log.Debug("QEMU ended", "host", spec.Host, "error", <-done)
		close(m.exited)
	}()
	m.stop = sync.OnceFunc(func() {
		_ = qemu.Process.Kill() // it may have ended by itself
		<-m.exited
		port.Close()
	})
	return m, nil
}

func (m *machine) configure() error {
	if _, err := m.expect(guest.Hello); err != nil {
		return err
	}
	return m.send(guest.Message{Kind: guest.Configure, Spec: m.spec})
}

func (m *machine) awaitReady() error {
	_, err := m.expect(guest.Ready)
	return err
}

func (m *machine) start() error {
	if m.tty != nil { // only now, so that Ctrl-C can end the boot
		if err := m.tty.makeRaw(); err != nil {
			return fmt.Errorf("put the terminal in raw mode: %w", err)
		}
	}
	if err := m.send(guest.Message{Kind: guest.Start, Time: time.Now()}); err != nil {
		return err
	}
	started, err := m.expect(guest.Started)
	if err == nil && started.Errno != 0 {
		return &exec.Error{Name: m.spec.Args[0], Err: started.Errno}
	}
	return err
}

func (m *machine) send(message guest.Message) error {
	if err := m.conn.Send(message); err != nil {
		return m.fault(err)
	}
	return nil
}

// steps says what a guest has done when it sends each message of the start-up sequence.
var steps = map[guest.Kind]string{
	guest.Hello:   "boot",
	guest.Ready:   "set up its files and device",
	guest.Started: "start the command",
}

// expect receives the next message of the start-up sequence.
func (m *machine) expect(kind guest.Kind) (guest.Message, error) {
	limit := time.AfterFunc(bootTimeout, m.stop)
	message, err := m.receive()
	switch {
	case !limit.Stop():
		err = m.failure(fmt.Sprintf("did not %s in %v (if KVM is at fault, use --accel tcg)", steps[kind], bootTimeout))
	case err == nil && message.Kind != kind:
		err = m.failure(fmt.Sprintf("sent message %d in place of %d", message.Kind, kind))
	}
	return message, err
}

func (m *machine) receive() (guest.Message, error) {
	message, err := m.conn.Receive()
	if err != nil {
		return message, m.fault(err)
	}
	if message.Kind == guest.Failed {
		return message, m.failure("failed: " + string(message.Data))
	}
	return message, nil
}

// fault explains an error on the port, which nearly always means that QEMU has ended.
func (m *machine) fault(err error) error {
	select {
	case <-m.exited:
		return m.failure("stopped before its command had ended")
	case <-time.After(lastWords):
		return m.failure("cannot be reached: " + err.Error())
	}
}

// failure ends the VM and reports what it did, with its console.
func (m *machine) failure(what string) error {
	m.stop()
	return fmt.Errorf("guest %s %s; its console:\n%s", guest.Hostname(m.spec.Host), what, &m.console)
}

func (m *machine) signal(sig syscall.Signal) {
	message := guest.Message{Kind: guest.Signal, Signal: sig}
	if sig == syscall.SIGWINCH && m.tty != nil {
		message = guest.Message{Kind: guest.Resize, Window: m.tty.size()}
	}
	_ = m.conn.Send(message) // wait reports a lost guest
}

// release ends the VM and gives the terminal back.
func (m *machine) release() {
	if m.tty != nil {
		m.tty.restore()
	}
	m.stop()
}

func (m *machine) wait() (err error) {
	defer m.release()
	defer func() {
		if flushErr := m.output.flush(); err == nil {
			err = flushErr
		}
	}()
	inputErr := make(chan error, 1)
	for {
		message, err := m.receive()
		if err != nil {
			select {
			case err = <-inputErr:
			default:
			}
			return err
		}
		switch message.Kind {
		case guest.WantStdin:
			go m.feed(inputErr)
		case guest.Stdout:
			_, err = m.output.stdout.Write(message.Data)
		case guest.Stderr:
			_, err = m.output.stderr.Write(message.Data)
		case guest.Exited:
			if message.Status != 0 {
				return &ExitError{Host: m.spec.Host, Status: message.Status, OutOfMemory: message.OutOfMemory}
			}
			return nil
		default:
			return m.failure(fmt.Sprintf("sent the unexpected message %d", message.Kind))
		}
		if err != nil {
			return fmt.Errorf("pass on the command's output: %w", err)
		}
	}
}

// feed answers one request for input. A failed read ends the VM, or the command
// would take part of its input for all of it.
func (m *machine) feed(failed chan<- error) {
	chunk := make([]byte, guest.ChunkSize)
	n, err := io.ReadAtLeast(m.stdin, chunk, 1)
	// EBADF is how nohup says that there is no input: it opens /dev/null for writing.
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EBADF) {
		failed <- fmt.Errorf("read the command's input: %w", err)
		m.stop()
		return
	}
	_ = m.conn.Send(guest.Message{Kind: guest.Stdin, Data: chunk[:n]}) // wait reports a lost guest
}

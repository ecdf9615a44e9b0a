package boot

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/internal/config"
)

const (
	// Slurm takes one read of at most 1024 bytes for a command. A put of this
	// much, encoded, fits beside the longest name that a store may have.
	pmiMaxValue = 512
	pmiMaxName  = 256
	pmiMaxReply = 2048
)

// A space would end a value, and an equals sign confuses some servers.
var pmiEncoding = base64.RawURLEncoding

// fromPMI detects PMI-1, as served by MPICH's mpiexec and by srun --mpi=pmi2.
func fromPMI(o config.Options) (Launcher, error) {
	text := os.Getenv("PMI_FD")
	if text == "" {
		return nil, nil
	}
	fd, err := strconv.Atoi(text)
	if err != nil || !isInheritedPair(fd) {
		if os.Getenv(envPMIxNamespace) != "" {
			return nil, nil // mpirun, inside a step, closed the step's socket
		}
		return nil, fmt.Errorf("found PMI_FD=%s, but that is not a launcher's socket: either a wrapper closed it, and must pass it on, "+
			"or this process is the child of a rank; %s", text, runAlone)
	}
	place, err := envPlace("PMI_RANK", "PMI_SIZE")
	if err != nil {
		return nil, fmt.Errorf("found PMI_FD, but %w: keep the launcher's variables, or %s", err, setAll)
	}
	if pmiHasOneHost(place) {
		place.Loopback = loopback
	}
	unix.CloseOnExec(fd)
	if err := os.Setenv("PMI_FD", taken); err != nil {
		return nil, err
	}
	return newPMILauncher(os.NewFile(uintptr(fd), "the launcher's socket"), place, o.JobKey), nil
}

func newPMILauncher(socket io.ReadWriteCloser, place Place, key string) *storeLauncher {
	client := &pmi{socket: socket, replies: bufio.NewReaderSize(socket, pmiMaxReply)}
	return &storeLauncher{store: client, name: "PMI", place: place, maxValue: pmiMaxValue, key: key}
}

// isInheritedPair reports whether fd is one end of a socket pair that came
// through exec. Whatever Go has opened since is marked close-on-exec.
func isInheritedPair(fd int) bool {
	unnamed := func(address unix.Sockaddr, _ error) bool {
		local, ok := address.(*unix.SockaddrUnix)
		return ok && (local.Name == "" || local.Name == "@")
	}
	flags, flagsErr := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	kind, kindErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	return fd > unix.Stderr && flagsErr == nil && flags&unix.FD_CLOEXEC == 0 &&
		kindErr == nil && kind == unix.SOCK_STREAM && unnamed(unix.Getsockname(fd)) && unnamed(unix.Getpeername(fd))
}

func pmiHasOneHost(place Place) bool {
	if local, err := envNumber("MPI_LOCALNRANKS"); err == nil {
		return local == place.Size
	}
	// Slurm's variables may describe a step in which another launcher runs.
	s, err := readStep()
	return err == nil && s.place == place && s.oneHost
}

// pmi is a client of the PMI-1 wire protocol: a line each way, in lock-step.
type pmi struct {
	socket  io.ReadWriteCloser
	replies *bufio.Reader
	name    string // of the store; empty until the conversation has begun
}

func (p *pmi) begin() error {
	// Slurm matches this line literally.
	if _, err := p.call("init pmi_version=1 pmi_subversion=1", "response_to_init"); err != nil {
		return fmt.Errorf("%w (a launcher serves one program for each rank: give each its own srun or mpiexec)", err)
	}
	reply, err := p.call("get_my_kvsname", "my_kvsname")
	if err != nil {
		return err
	}
	if p.name = reply["kvsname"]; p.name == "" || len(p.name) > pmiMaxName {
		return fmt.Errorf("the launcher's store has the unusable name %.40q", p.name)
	}
	return nil
}

func (p *pmi) put(key string, value []byte) error {
	if p.name == "" {
		if err := p.begin(); err != nil {
			return err
		}
	}
	_, err := p.call(fmt.Sprintf("put kvsname=%s key=%s value=%s", p.name, key, pmiEncoding.EncodeToString(value)), "put_result")
	return err
}

func (p *pmi) fence() error {
	_, err := p.call("barrier_in", "barrier_out")
	return err
}

func (p *pmi) get(_ int, key string) ([]byte, error) {
	reply, err := p.call(fmt.Sprintf("get kvsname=%s key=%s", p.name, key), "get_result")
	if err != nil {
		return nil, err
	}
	return pmiEncoding.DecodeString(reply["value"])
}

func (p *pmi) finish() (err error) {
	if p.name != "" {
		_, err = p.call("finalize", "finalize_ack")
	}
	return errors.Join(err, p.socket.Close())
}

// call keeps values out of its errors, since one of them holds the secret.
func (p *pmi) call(request, want string) (reply map[string]string, err error) {
	var line []byte
	if _, err = io.WriteString(p.socket, "cmd="+request+"\n"); err == nil {
		line, err = p.replies.ReadSlice('\n')
	}
	switch {
	case err == nil:
		reply, err = parsePMIReply(string(line), want)
	case errors.Is(err, io.EOF):
		err = errors.New("the launcher hung up")
	case errors.Is(err, bufio.ErrBufferFull):
		err = fmt.Errorf("the launcher's reply is longer than %d bytes", pmiMaxReply)
	}
	if err != nil {
		command, _, _ := strings.Cut(request, " ")
		return nil, fmt.Errorf("%s: %w", command, err)
	}
	return reply, nil
}

func parsePMIReply(line, want string) (map[string]string, error) {
	reply := map[string]string{}
	for field := range strings.FieldsSeq(line) {
		if key, value, ok := strings.Cut(field, "="); ok {
			reply[key] = value
		}
	}
	if reply["cmd"] != want {
		return nil, fmt.Errorf("the launcher replied %.40q, not %q", reply["cmd"], want)
	}
	if rc, ok := reply["rc"]; ok && rc != "0" {
		return nil, fmt.Errorf("the launcher refused, with code %.10q", rc)
	}
	return reply, nil
}

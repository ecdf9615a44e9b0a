package launch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxLine is the longest line that is held back until it is whole.
const maxLine = 1 << 20

// output is where the ranks' stdout and stderr go. The two share a lock, since
// they may be one writer.
type output struct {
	mu      sync.Mutex
	streams [2]*stream
}

func newOutput(stdout, stderr io.Writer) *output {
	if stdout == nil {
		stdout = os.Stdout
	}
	if stderr == nil {
		stderr = os.Stderr
	}
	o := new(output)
	o.streams = [2]*stream{{mu: &o.mu, w: stdout}, {mu: &o.mu, w: stderr}}
	return o
}

type stream struct {
	mu      *sync.Mutex
	w       io.Writer
	midLine *relay // whose unfinished line was written last
}

// write ends another rank's unfinished line first, so that no line has two authors.
func (s *stream) write(from *relay, text []byte) error {
	if len(text) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.midLine != nil && s.midLine != from {
		text = append([]byte{'\n'}, text...)
	}
	s.midLine = nil
	if text[len(text)-1] != '\n' {
		s.midLine = from
	}
	_, err := s.w.Write(text)
	return err
}

// A relay carries one stream of one rank through a pipe.
type relay struct {
	inlet, outlet *os.File
	to            *stream
	held          []byte // the start of a line
	running       sync.WaitGroup
	err           error
}

func newRelay(to *stream) (*relay, error) {
	outlet, inlet, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	return &relay{inlet: inlet, outlet: outlet, to: to}, nil
}

// start follows the start of the rank, which has its own copy of the inlet.
func (r *relay) start() {
	r.inlet.Close()
	r.running.Go(func() {
		_, err := io.Copy(r, r.outlet)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = r.drain()
		}
		r.outlet.Close() // if our writer has failed, so do the rank's writes
		r.err = errors.Join(err, r.to.write(r, r.held))
	})
}

// Write passes on the lines that p completes.
func (r *relay) Write(p []byte) (int, error) {
	whole := 0
	if i := bytes.LastIndexByte(p, '\n'); i >= 0 {
		whole = len(r.held) + i + 1
	}
	r.held = append(r.held, p...)
	if len(r.held)-whole > maxLine {
		whole = len(r.held)
	}
	err := r.to.write(r, r.held[:whole])
	r.held = append(r.held[:0], r.held[whole:]...)
	return len(p), err
}

// drain passes on what is in the pipe now. It does not wait for the end, which a
// daemon that the rank started could put off for ever.
func (r *relay) drain() error {
	raw, err := r.outlet.SyscallConn()
	if err != nil {
		return err
	}
	var queued int
	var ioctlErr error
	err = raw.Control(func(fd uintptr) { queued, ioctlErr = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	if err := errors.Join(err, ioctlErr, r.outlet.SetReadDeadline(time.Time{})); err != nil {
		return err
	}
	_, err = io.CopyN(r, r.outlet, int64(queued))
	return err
}

func (r *relay) finish() error {
	_ = r.outlet.SetReadDeadline(time.Unix(1, 0)) // fails if the relay has ended already
	r.running.Wait()
	r.inlet.Close()
	r.outlet.Close()
	if r.err != nil {
		return fmt.Errorf("cannot pass on a rank's output: %w", r.err)
	}
	return nil
}

package softroce

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"
)

// maxHeld bounds both an unfinished line and the remembered console.
const maxHeld = 64 << 10

// An output is where one host's streams go.
type output struct{ stdout, stderr *stream }

// newOutputs lets hosts share two writers, which may be nil or the same one.
func newOutputs(stdout, stderr io.Writer, hosts int, byLine bool) []output {
	var writing sync.Mutex
	newStream := func(w io.Writer) *stream {
		if w == nil {
			w = io.Discard
		}
		return &stream{w: w, writing: &writing, byLine: byLine}
	}
	outputs := make([]output, hosts)
	for host := range outputs {
		outputs[host] = output{newStream(stdout), newStream(stderr)}
	}
	return outputs
}

func (o output) flush() error {
	return errors.Join(o.stdout.pass(len(o.stdout.held)), o.stderr.pass(len(o.stderr.held)))
}

// A stream passes one host's bytes to a shared writer. If byLine is set, it
// holds back an unfinished line, so that hosts do not break into each other's.
type stream struct {
	w       io.Writer
	writing *sync.Mutex
	byLine  bool
	held    []byte
}

func (s *stream) Write(data []byte) (int, error) {
	s.held = append(s.held, data...)
	n := len(s.held)
	if whole := bytes.LastIndexByte(s.held, '\n') + 1; s.byLine && n-whole < maxHeld {
		n = whole
	}
	return len(data), s.pass(n)
}

// pass writes out the first n bytes held.
func (s *stream) pass(n int) error {
	if n == 0 {
		return nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	_, err := s.w.Write(s.held[:n])
	s.held = append(s.held[:0], s.held[n:]...)
	return err
}

// A tail remembers the end of what was written to it.
type tail struct{ text []byte }

func (t *tail) Write(data []byte) (int, error) {
	t.text = append(t.text, data...)
	t.text = t.text[max(len(t.text)-maxHeld, 0):]
	return len(data), nil
}

func (t *tail) String() string {
	if len(t.text) == 0 {
		return "(empty)"
	}
	return strings.TrimSpace(strings.ReplaceAll(string(t.text), "\r", ""))
}

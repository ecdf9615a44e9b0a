package guest

import (
	"errors"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// streams join init to the command: three pipes, or one terminal.
type streams struct {
	theirs   [3]*os.File // the command's standard input, output and error
	input    *os.File
	outputs  map[Kind]*os.File
	terminal *os.File // its master side; nil with pipes
}

// newStreams makes streams that the user can open again, as /dev/stdout and the like.
func newStreams(spec *Spec) (s *streams, err error) {
	if spec.Window != nil {
		s, err = newTerminal(spec.Window)
	} else {
		s, err = newPipes()
	}
	if err != nil {
		return nil, err
	}
	for _, file := range s.theirs {
		err = errors.Join(err, file.Chown(int(spec.User.Uid), int(spec.User.Gid)))
	}
	return s, err
}

func newPipes() (*streams, error) {
	stdinR, stdinW, err0 := os.Pipe()
	stdoutR, stdoutW, err1 := os.Pipe()
	stderrR, stderrW, err2 := os.Pipe()
	return &streams{
		theirs:  [3]*os.File{stdinR, stdoutW, stderrW},
		input:   stdinW,
		outputs: map[Kind]*os.File{Stdout: stdoutR, Stderr: stderrR},
	}, errors.Join(err0, err1, err2)
}

func newTerminal(size *unix.Winsize) (*streams, error) {
	master, slave, err := pty.Open()
	if err != nil {
		return nil, err
	}
	s := &streams{
		theirs:   [3]*os.File{slave, slave, slave},
		input:    master,
		outputs:  map[Kind]*os.File{Stdout: master},
		terminal: master,
	}
	return s, s.resize(size)
}

func (s *streams) resize(size *unix.Winsize) error {
	return unix.IoctlSetWinsize(int(s.terminal.Fd()), unix.TIOCSWINSZ, size)
}

func (s *streams) closeTheirs() {
	for _, file := range s.theirs {
		file.Close() // a terminal's is closed thrice, harmlessly
	}
}

// endInput leaves a terminal open, since the output comes through it too.
func (s *streams) endInput() {
	if s.terminal == nil {
		s.input.Close()
	}
}

package softroce

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// A terminal is the caller's, which a guest's terminal mirrors.
type terminal struct {
	fd    int
	saved *term.State // set while it is raw
}

// asTerminal returns nil unless input is a terminal.
func asTerminal(input io.Reader) *terminal {
	if file, ok := input.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return &terminal{fd: int(file.Fd())}
	}
	return nil
}

// size is zero, which programs take for unknown, once the terminal has hung up.
func (t *terminal) size() unix.Winsize {
	size, err := unix.IoctlGetWinsize(t.fd, unix.TIOCGWINSZ)
	if err != nil {
		return unix.Winsize{}
	}
	return *size
}

// makeRaw leaves echo, line editing and keys such as Ctrl-C to the guest.
func (t *terminal) makeRaw() (err error) {
	t.saved, err = term.MakeRaw(t.fd)
	return err
}

func (t *terminal) restore() {
	if t.saved != nil {
		_ = term.Restore(t.fd, t.saved) // it may have hung up
	}
}

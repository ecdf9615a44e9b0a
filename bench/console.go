package bench

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/ibex-rdma/ibex/internal/config"
)

// progressVariable tells a rank what its launcher's pipes hide: whether a terminal is watching.
const progressVariable = "IB_BENCH_PROGRESS"

const (
	eraseLine = "\x1b[K"
	lineUp    = "\x1b[A"
)

// Console is an output that, on a terminal, shows progress below what was last written.
type Console struct {
	out            io.Writer
	enabled, shown bool
}

// NewConsole returns a console that writes to out.
func NewConsole(out io.Writer) *Console { return &Console{out: out, enabled: showsProgress(out)} }

func showsProgress(out io.Writer) bool {
	if wanted, err := config.ParseBool(os.Getenv(progressVariable)); err == nil {
		return wanted
	}
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// Progress shows a bar until the next write.
func (c *Console) Progress(done, total int, what string) {
	if !c.enabled {
		return
	}
	const width = 20
	c.shown = true
	// Launchers pass on only whole lines. Going up first makes the newline return to this one.
	fmt.Fprintf(c.out, "%s[%-*s] %d/%d %s%s\n", eraseLine, width, strings.Repeat("=", width*done/total), done+1, total, what, lineUp)
}

func (c *Console) Write(text []byte) (int, error) {
	if c.shown {
		c.shown = false
		fmt.Fprint(c.out, eraseLine)
	}
	return c.out.Write(text)
}

package result

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// stdoutPath stands for standard output.
const stdoutPath = "-"

// Outputs says where a run is saved. An empty path leaves that format out, and
// "-" is standard output.
type Outputs struct {
	JSON, CSV, GoBench, HTML string
	// Label, if set, becomes the run's.
	Label string
}

type output struct {
	flag, path string
	write      func(io.Writer, *Run) error
}

func (o Outputs) wanted() []output {
	return slices.DeleteFunc([]output{
		{"--json", o.JSON, WriteJSON},
		{"--csv", o.CSV, WriteCSV},
		{"--gobench", o.GoBench, WriteGoBench},
		{"--html", o.HTML, WriteHTML},
	}, func(out output) bool { return out.path == "" })
}

// Any reports whether anything is to be saved.
func (o Outputs) Any() bool { return len(o.wanted()) > 0 }

// TakesStdout reports whether a format goes to standard output, so that a table must not.
func (o Outputs) TakesStdout() bool {
	return slices.ContainsFunc(o.wanted(), func(out output) bool { return out.path == stdoutPath })
}

// Check finds a path that cannot be written, before a run is spent on it. It changes no file.
func (o Outputs) Check() error {
	flags := map[string]string{}
	for _, out := range o.wanted() {
		path, err := filepath.Abs(out.path)
		if err != nil {
			return err
		}
		if other, taken := flags[path]; taken {
			return fmt.Errorf("%s and %s both name %s: give each its own file", other, out.flag, out.path)
		}
		flags[path] = out.flag
		if err := checkWritable(out.path); err != nil {
			return fmt.Errorf("%s: cannot write %s: %w", out.flag, out.path, err)
		}
	}
	return nil
}

// Spare refuses to put another format in place of a saved run, which would lose it.
func (o Outputs) Spare(saved string) error {
	o.JSON = ""
	source, _ := os.Stat(saved) // a file that is not there is the same as none
	for _, out := range o.wanted() {
		if target, _ := os.Stat(out.path); os.SameFile(source, target) {
			return fmt.Errorf("%s would overwrite the saved run %s: name another file", out.flag, saved)
		}
	}
	return nil
}

func checkWritable(path string) error {
	if path == stdoutPath {
		return nil
	}
	switch info, err := os.Stat(path); {
	case err == nil && info.IsDir():
		return errors.New("it is a folder; name a file in it")
	case err == nil:
		return unix.Access(path, unix.W_OK)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	probe, err := os.CreateTemp(filepath.Dir(path), ".ib_bench")
	if err != nil {
		return fmt.Errorf("its folder: %w", errors.Unwrap(err))
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// Save writes every format that it can. If one fails, say on a full disk, it
// keeps the run as JSON in the temporary folder, and the error says where.
func (o Outputs) Save(run *Run) error {
	if o.Label != "" {
		run.Label = o.Label
	}
	var failures error
	for _, out := range o.wanted() {
		if err := out.save(run); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", out.flag, err))
		}
	}
	if failures == nil {
		return nil
	}
	rescue, err := os.CreateTemp("", "ib_bench-*.json")
	if err == nil {
		err = errors.Join(WriteJSON(rescue, run), rescue.Close())
	}
	if err != nil {
		return errors.Join(failures, err)
	}
	return fmt.Errorf("%w; the results are in %s, for ib_bench report", failures, rescue.Name())
}

func (out output) save(run *Run) error {
	var text bytes.Buffer
	if err := out.write(&text, run); err != nil {
		return err
	}
	if out.path == stdoutPath {
		_, err := text.WriteTo(os.Stdout)
		return err
	}
	return os.WriteFile(out.path, text.Bytes(), 0o666)
}

//go:build !race

// Building the commands costs seconds, so these tests run in one pass only.

package docs

import (
	"io/fs"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

var (
	// A command's arguments end at an operator, a quote or "--".
	ownCommand  = regexp.MustCompile(`(?:^|[ ']|\./cmd/)(ibex|ib_bench|softroce)((?: +(?:--?\w[^\s']*|[^-\s|&;'][^\s']*))*)`)
	subcommand  = regexp.MustCompile(`^[a-z_]+$`)
	flagName    = regexp.MustCompile(`^(--[\w-]+|-[a-zA-Z])`)
	makeTarget  = regexp.MustCompile(`(?:^|\s)make ([a-z][\w-]*)`)
	goCommand   = regexp.MustCompile(`\bgo (?:run|test|install|build) .*`)
	packagePath = regexp.MustCompile(` \./([\w/-]+)`)
)

// commands asks ibex's programs what they accept.
type commands struct {
	t      *testing.T
	folder string
	helps  map[string]string
}

func buildCommands(t *testing.T) commands {
	c := commands{t, t.TempDir(), map[string]string{}}
	output, err := exec.CommandContext(t.Context(), "go", "-C", root, "build", "-ldflags=-s -w", "-o", c.folder, "./cmd/...").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return c
}

func (c commands) help(program string, args ...string) string {
	key := program + strings.Join(args, " ")
	if c.helps[key] == "" {
		output, err := exec.CommandContext(c.t.Context(), filepath.Join(c.folder, program), append(args, "--help")...).CombinedOutput()
		require.NoError(c.t, err, "%s", output)
		c.helps[key] = string(output)
	}
	return c.helps[key]
}

// unknown returns the subcommand or the flags that the program's help lacks.
func (c commands) unknown(program string, args []string) (words []string) {
	help := c.help(program)
	if len(args) > 0 && subcommand.MatchString(args[0]) {
		if !strings.Contains(help, "\n  "+args[0]+" ") {
			return args[:1]
		}
		help = c.help(program, args[0])
	}
	for _, arg := range args {
		if flag := flagName.FindString(arg); flag != "" && !regexp.MustCompile(`(?m)^ +(-\w, )?`+flag+`[ ,[]`).MatchString(help) {
			words = append(words, flag)
		}
	}
	return words
}

func (c commands) faults(pages fs.FS) (faults []string) {
	makefile, err := fs.ReadFile(repository, "Makefile")
	require.NoError(c.t, err)
	for _, line := range readManual(c.t, pages).code {
		line.text, _, _ = strings.Cut(line.text, " # ")
		for _, call := range ownCommand.FindAllStringSubmatch(line.text, -1) {
			for _, word := range c.unknown(call[1], strings.Fields(call[2])) {
				faults = append(faults, line.faultf("%s has no %s", call[1], word))
			}
		}
		for _, call := range makeTarget.FindAllStringSubmatch(line.text, -1) {
			if !strings.Contains(string(makefile), "\n"+call[1]+":") {
				faults = append(faults, line.faultf("make has no %s", call[1]))
			}
		}
		for _, folder := range packagePath.FindAllStringSubmatch(goCommand.FindString(line.text), -1) {
			if _, err := fs.Stat(repository, path.Clean(folder[1])); err != nil {
				faults = append(faults, line.faultf("there is no %s", folder[1]))
			}
		}
	}
	return faults
}

func TestCommandsExist(t *testing.T) {
	c := buildCommands(t)
	require.Equal(t, []string{
		"README.md:1: ibex has no nurse",
		"README.md:3: softroce has no --host",
		"README.md:3: ib_bench has no --colour",
		"README.md:4: make has no tea",
		"README.md:5: there is no examples/absent",
	}, c.faults(fstest.MapFS{"README.md": file("`ibex nurse` and `ibex doctor --json`\n\n" +
		"    softroce run --host 2 -- ib_bench --colour --link rc # --comment\n" +
		"    make tea\n" +
		"    go run ./cmd/ibex run -n 2 -- go run ./examples/absent --its-own\n")}))

	requireNoFaults(t, c.faults(repository))
}

package docs

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

// elision is the line of a Go block that stands for any lines of its source.
const elision = "// ..."

// flatten drops blank lines and evens out spaces, which gofmt sets by the context.
func flatten(code string) string {
	var flat strings.Builder
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			flat.WriteString("\n" + strings.Join(words, " ") + "\n")
		}
	}
	return flat.String()
}

func isExcerpt(block, source string) bool {
	for part := range strings.SplitSeq(flatten(block), flatten(elision)) {
		var found bool
		if _, source, found = strings.Cut(source, part); !found {
			return false
		}
	}
	return true
}

// runningCode returns, flattened, what go test runs and judges: each test, each
// Example that states its output, and each file of an example program with a test.
func runningCode(t *testing.T, files fs.FS) (sources []string) {
	require.NoError(t, fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if name == ".git" || name == "test/docs" {
			return fs.SkipDir
		}
		isTest := strings.HasSuffix(name, "_test.go")
		if err != nil || !isTest && !isTestedProgram(files, name) {
			return err
		}
		source, err := fs.ReadFile(files, name)
		require.NoError(t, err)
		if isTest {
			sources = append(sources, runningFunctions(t, name, source)...)
		} else {
			sources = append(sources, flatten(string(source)))
		}
		return nil
	}))
	return sources
}

func isTestedProgram(files fs.FS, name string) bool {
	if inExamples, _ := path.Match("examples/*/*.go", name); !inExamples {
		return false
	}
	_, err := fs.Stat(files, path.Join(path.Dir(name), "main_test.go"))
	return err == nil
}

func runningFunctions(t *testing.T, name string, source []byte) (functions []string) {
	positions := token.NewFileSet()
	parsed, err := parser.ParseFile(positions, name, source, parser.ParseComments)
	require.NoError(t, err)
	hasOutput := map[string]bool{}
	for _, example := range doc.Examples(parsed) {
		hasOutput["Example"+example.Name] = example.Output != ""
	}
	for _, declaration := range parsed.Decls {
		if f, ok := declaration.(*ast.FuncDecl); ok && (hasOutput[f.Name.Name] || strings.HasPrefix(f.Name.Name, "Test")) {
			functions = append(functions, flatten(string(source[positions.Position(f.Pos()).Offset:positions.Position(f.End()).Offset])))
		}
	}
	return functions
}

func strayBlocks(t *testing.T, files fs.FS) (faults []string) {
	blocks, sources := readManual(t, files).goBlocks, runningCode(t, files)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		if !slices.ContainsFunc(sources, func(source string) bool { return isExcerpt(block.text, source) }) {
			faults = append(faults, block.faultf("copy this block from a test, an Example with an output or a program in examples/"))
		}
	}
	return faults
}

func TestGoBlocksAreRunByTheTests(t *testing.T) { requireNoFaults(t, strayBlocks(t, repository)) }

func TestStrayBlocksAreNamed(t *testing.T) {
	for block, runs := range map[string]bool{
		"one()\ntwo()":            true,
		"one()\n// ...\nthree()":  true,
		"tested()":                true,
		"program()":               true,
		"one()\nthree()":          false,
		"three()\n// ...\none()":  false,
		"one()\n// ...\ntested()": false,
		"ne()":                    false,
		"compiledOnly()":          false,
		"untested()":              false,
	} {
		faults := strayBlocks(t, fstest.MapFS{
			"README.md": file("# Title\n\n```go\n" + block + "\n```\n"),
			"a/a_test.go": file(`package a
				func Example() {
					one()
					two()
					three()
					// Output: 3
				}
				func Example_silent() {
					compiledOnly()
				}
				func TestA(t *testing.T) {
					tested()
				}`),
			"examples/b/main.go":      file("program()"),
			"examples/b/main_test.go": file("package main"),
			"examples/c/main.go":      file("untested()"),
		})
		if runs {
			require.Empty(t, faults, block)
		} else {
			require.Regexp(t, `^README.md:3: copy`, strings.Join(faults, "\n"), block)
		}
	}
}

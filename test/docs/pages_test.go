package docs

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"unicode"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark/v2/ast"
	"github.com/yuin/goldmark/v2/extension"
	"github.com/yuin/goldmark/v2/parser"
	"github.com/yuin/goldmark/v2/text"
)

const root = "../.."

var repository = os.DirFS(root)

// A passage is a piece of a page, with its place.
type passage struct {
	page string
	line int
	text string
}

func (p passage) faultf(format string, args ...any) string {
	return fmt.Sprintf("%s:%d: %s", p.page, p.line, fmt.Sprintf(format, args...))
}

// A manual holds what is checked of some Markdown pages.
type manual struct {
	goBlocks []passage
	code     []passage       // each code span, and each line of the other blocks
	links    []passage       // their destinations
	anchors  map[string]bool // as page#anchor
}

func readManual(t *testing.T, files fs.FS) manual {
	m := manual{anchors: map[string]bool{}}
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		pages, err := fs.Glob(files, pattern)
		require.NoError(t, err)
		for _, page := range pages {
			source, err := fs.ReadFile(files, page)
			require.NoError(t, err)
			require.NoError(t, m.add(page, source))
		}
	}
	return m
}

func (m *manual) add(page string, source []byte) error {
	at := func(offset int, content string) passage {
		return passage{page, 1 + bytes.Count(source[:max(offset, 0)], []byte("\n")), content}
	}
	document := parser.New(parser.WithExtensions(extension.NewTableParser())).Parse(source)
	return ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Heading:
			m.anchors[page+"#"+anchor(text.NewLines(node.Source()).Str(source))] = true
		case *ast.Link:
			m.links = append(m.links, at(node.Pos(), node.Destination.Value(source)))
		case *ast.Image:
			m.links = append(m.links, at(node.Pos(), node.Destination.Value(source)))
		case *ast.CodeSpan:
			m.code = append(m.code, at(node.Pos(), node.Value.Value(source)))
		case *ast.CodeBlock:
			if language, _ := node.Language(source); strings.EqualFold(language, "go") {
				m.goBlocks = append(m.goBlocks, at(node.Pos(), node.Value.Str(source)))
				break
			}
			for _, line := range node.Value.Segments() {
				m.code = append(m.code, at(line.Start, line.Str(source)))
			}
		}
		return ast.WalkContinue, nil
	})
}

// anchor is the fragment that GitHub gives to a heading.
func anchor(heading string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case r == '-', r == '_', unicode.IsLetter(r), unicode.IsDigit(r):
			return unicode.ToLower(r)
		}
		return -1
	}, heading)
}

func requireNoFaults(t *testing.T, faults []string) {
	t.Helper()
	if len(faults) > 0 {
		t.Fatal("\n" + strings.Join(faults, "\n"))
	}
}

func file(content string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(content)} }

package docs

import (
	"io/fs"
	"net/url"
	"path"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func brokenLinks(t *testing.T, files fs.FS) (faults []string) {
	m := readManual(t, files)
	require.NotEmpty(t, m.links)
	for _, link := range m.links {
		address, err := url.Parse(link.text)
		require.NoError(t, err, link.faultf("a malformed link"))
		if address.IsAbs() {
			continue
		}
		target := link.page
		if address.Path != "" {
			target = path.Join(path.Dir(link.page), address.Path)
		}
		if _, err := fs.Stat(files, target); err != nil {
			faults = append(faults, link.faultf("there is no %s", target))
		} else if address.Fragment != "" && !m.anchors[target+"#"+address.Fragment] {
			faults = append(faults, link.faultf("%s has no heading #%s", target, address.Fragment))
		}
	}
	return faults
}

func TestLinksResolve(t *testing.T) { requireNoFaults(t, brokenLinks(t, repository)) }

func TestBrokenLinksAreNamed(t *testing.T) {
	require.Equal(t, []string{"README.md:2: there is no docs/b.md", "docs/a.md:5: docs/a.md has no heading #gone"},
		brokenLinks(t, fstest.MapFS{
			"README.md": file("[good](docs/a.md#the-ib_bench-tool-briefly) [outside](https://example.com/x)\n[bad](docs/b.md)"),
			"docs/a.md": file("# The `ib_bench` tool, briefly\n\n| A |\n|---|\n| [good](../README.md) [bad](#gone) |\n"),
		}))
}

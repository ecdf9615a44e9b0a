package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite docs/settings.md from the table")

const referenceHead = `<!-- Generated from internal/config/table.go by: go test ./internal/config -update -->

# Settings

Each setting is an environment variable and a field of ~session.Options~. The environment overrides the program's options, so
an operator can steer a binary, and a command's flags override the environment. A zero field or an empty variable is unset.
~ibex config~ prints each value in force and where it came from.

| Variable | Option | Type | Default | Meaning |
|---|---|---|---|---|
`

const referenceTail = `
## Writing values

Spaces and quotes around a value are dropped. Case matters only in device names, interface names and the key.

| Type | Examples |
|---|---|
| number | ~3~, ~0x8001~ |
| size | ~4096~, ~64k~, ~64 KiB~, ~1.5MB~; every unit is a power of 1024 |
| duration | ~30~ (seconds), ~500ms~, ~5m~; always above zero |
| list | ~shm,rc~, ~SHM RC~ |

A bad value fails ~Init~ with the setting's name and what is valid. An unknown ~IBEX_*~ variable gives one warning, with the
nearest known name. Names that start with ~IBEX_TEST_~ are reserved for tests.

## Forming a job

Give every process the same ~IBEX_SIZE~, ~IBEX_ROOT~ and ~IBEX_JOB_KEY~, and its own ~IBEX_RANK~. They may start in any order.
~ibex run~ does this on one host:

~~~
ibex run -n 4 -- ./program
~~~
`

func TestReferencePageIsCurrent(t *testing.T) {
	code := func(s string) string {
		if s == "" {
			return ""
		}
		return "~" + s + "~"
	}
	var rows strings.Builder
	for _, s := range table {
		fmt.Fprintf(&rows, "| %s | %s | %s | %s | %s |\n", code(s.name), code(s.field), s.kind, code(s.fallback), s.help)
	}
	want := strings.ReplaceAll(referenceHead+rows.String()+referenceTail, "~", "`")

	const path = "../../docs/settings.md"
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
	}
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, string(got), "run: go test ./internal/config -update")
}

package cgo

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// claim says that a C expression has the value that the Go declarations imply.
type claim struct {
	expression string
	value      int64
}

func (c claim) String() string {
	return fmt.Sprintf("Go has %s == %d", strings.ReplaceAll(c.expression, `"`, ""), c.value)
}

// sourceClaims derives claims from the source, so that no declaration escapes.
func sourceClaims(t *testing.T, library string) []claim {
	t.Helper()
	fileSet := token.NewFileSet()
	var files []*ast.File
	for _, name := range []string{library + "_types.go", library + "_constants.go"} {
		file, err := parser.ParseFile(fileSet, name, nil, parser.ParseComments)
		require.NoError(t, err)
		files = append(files, file)
	}
	pkg, err := new(types.Config).Check("cgo", fileSet, files, nil)
	require.NoError(t, err)

	var claims []claim
	for _, name := range pkg.Scope().Names() {
		if c, ok := pkg.Scope().Lookup(name).(*types.Const); ok {
			difference := "(%s) - %s"
			if c.Val().Kind() == constant.String {
				difference = "__builtin_strcmp(%s, %s)"
			}
			claims = append(claims, claim{fmt.Sprintf(difference, name, c.Val().ExactString()), 0})
		}
	}
	for _, declaration := range files[0].Decls {
		declaration := declaration.(*ast.GenDecl)
		name := declaration.Specs[0].(*ast.TypeSpec).Name.Name
		kind, cType, _ := strings.Cut(declaration.Doc.List[len(declaration.Doc.List)-1].Text, " ")
		require.Contains(t, []string{"//abi:type", "//abi:prefix"}, kind, "%s must name its C type", name)
		mirror := pkg.Scope().Lookup(name).Type().Underlying().(*types.Struct)
		claims = append(claims, structClaims(t, mirror, cType, kind == "//abi:type")...)
	}
	return claims
}

func structClaims(t *testing.T, mirror *types.Struct, cType string, whole bool) []claim {
	t.Helper()
	sizes := types.SizesFor("gc", runtime.GOARCH)
	var claims []claim
	if whole {
		claims = append(claims, claim{"sizeof(" + cType + ")", sizes.Sizeof(mirror)}, claim{"_Alignof(" + cType + ")", sizes.Alignof(mirror)})
	}
	var fields []*types.Var
	for field := range mirror.Fields() {
		fields = append(fields, field)
	}
	for i, offset := range sizes.Offsetsof(fields) {
		if fields[i].Name() == "_" {
			continue
		}
		member := reflect.StructTag(mirror.Tag(i)).Get("c")
		require.NotEmpty(t, member, "%s in %s must name its C member", fields[i].Name(), cType)
		claims = append(claims,
			claim{fmt.Sprintf("offsetof(%s, %s)", cType, member), offset},
			claim{fmt.Sprintf("sizeof(((%s *)0)->%s)", cType, member), sizes.Sizeof(fields[i].Type())})
	}
	return claims
}

// compile has the C compiler check the claims against a header.
func compile(t *testing.T, header string, flags []string, claims []claim) (string, error) {
	t.Helper()
	var source strings.Builder
	fmt.Fprintf(&source, "#include <stddef.h>\n#include <%s>\n", header)
	for _, c := range claims {
		fmt.Fprintf(&source, "_Static_assert((%s) == %d, %q);\n", c.expression, c.value, c)
	}
	cc := exec.CommandContext(t.Context(), "cc", append(flags, "-fsyntax-only", "-x", "c", "-")...)
	cc.Stdin = strings.NewReader(source.String())
	output, err := cc.CombinedOutput()
	return string(output), err
}

func TestDeclarationsMatchVerbsHeader(t *testing.T) {
	checkDeclarations(t, "verbs", "infiniband/verbs.h", "libibverbs-dev")
}

func TestDeclarationsMatchPMIxHeader(t *testing.T) {
	// Debian keeps this header off the compiler's path.
	folders, _ := filepath.Glob("/usr/lib/*/pmix2/include")
	var flags []string
	for _, folder := range folders {
		flags = append(flags, "-I", folder)
	}
	checkDeclarations(t, "pmix", "pmix.h", "libpmix-dev", flags...)
}

func checkDeclarations(t *testing.T, library, header, debianPackage string, flags ...string) {
	t.Helper()
	if rxetest.InVM() {
		t.Skip("the host checks the same header, and compiles many times faster")
	}
	if output, err := compile(t, header, flags, nil); err != nil {
		rxetest.Missing(t, fmt.Sprintf("cc or %s (apt-get install gcc %s): %v %s", header, debianPackage, err, output))
	}
	claims := sourceClaims(t, library)
	output, err := compile(t, header, flags, claims)
	require.NoError(t, err, output)
	t.Logf("%d sizes, offsets and constants agree", len(claims))

	// The check can fail: with every value wrong, every claim is refused.
	for i := range claims {
		claims[i].value++
	}
	output, err = compile(t, header, flags, claims)
	require.Error(t, err)
	for _, c := range claims {
		require.Contains(t, output, c.String())
	}
}

package client_test

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	modulePrefix = "github.com/pebble/pebble/"
	releasedAPI  = "testdata/released-api.txt"
)

var release = flag.Bool("release", false, "add the present API to "+releasedAPI)

// The file releasedAPI lists each exported name that has been released, with its type. Every one of them must still
// exist with that type. Names that were added after the last release are free to change.
func TestTheReleasedAPIIsKept(t *testing.T) {
	text, err := os.ReadFile(releasedAPI)
	if err != nil {
		t.Fatal(err)
	}
	present := slices.Concat(listAPI(t, "client"), listAPI(t, "client/formdata"))
	slices.Sort(present)
	for line := range strings.Lines(string(text)) {
		if _, kept := slices.BinarySearch(present, line); !kept {
			t.Errorf("this was released, but is gone or has changed: %s", line)
		}
	}
	if *release && !t.Failed() {
		if err := os.WriteFile(releasedAPI, []byte(strings.Join(present, "")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// listAPI returns a line for each exported name, field and method of a package.
func listAPI(t *testing.T, dir string) (lines []string) {
	pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", openExportData).Import(modulePrefix + dir)
	if err != nil {
		t.Fatal(err)
	}
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format+"\n", args...)) }
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		name = pkg.Name() + "." + name
		switch object := object.(type) {
		case *types.Const:
			add("%s: const %s = %s", name, describe(object.Type()), object.Val().ExactString())
		case *types.Var:
			add("%s: var %s", name, describe(object.Type()))
		case *types.Func:
			add("%s: %s", name, describe(object.Type()))
		case *types.TypeName:
			if fields, ok := object.Type().Underlying().(*types.Struct); ok {
				add("%s: type struct", name)
				for i := range fields.NumFields() {
					if field := fields.Field(i); field.Exported() {
						add("%s.%s: field %s `%s`", name, field.Name(), describe(field.Type()), fields.Tag(i))
					}
				}
			} else {
				// An interface is listed whole, because a new method would break its implementations.
				add("%s: type %s", name, describe(object.Type().Underlying()))
			}
			for _, receiver := range []types.Type{object.Type(), types.NewPointer(object.Type())} {
				for method := range types.NewMethodSet(receiver).Methods() {
					if method.Obj().Exported() {
						add("%s.%s: method of %s, %s",
							name, method.Obj().Name(), describe(receiver), describe(method.Type()))
					}
				}
			}
		}
	}
	return lines
}

// describe returns a type as text. It leaves out the names of a function's parameters, which no caller sees.
func describe(t types.Type) string {
	if f, ok := t.(*types.Signature); ok && f.TypeParams() == nil {
		t = types.NewSignatureType(nil, nil, nil, unnamed(f.Params()), unnamed(f.Results()), f.Variadic())
	}
	return types.TypeString(t, (*types.Package).Name)
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var vars []*types.Var
	for v := range tuple.Variables() {
		vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(vars...)
}

// openExportData compiles a package, and opens the compiler's description of what the package exports.
func openExportData(path string) (io.ReadCloser, error) {
	list := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path)
	list.Stderr = os.Stderr
	file, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("cannot compile %s: %w", path, err)
	}
	return os.Open(strings.TrimSpace(string(file)))
}

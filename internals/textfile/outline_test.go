package textfile

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/internals/testutil"
)

// describe writes out all that a reader of the documents can learn.
func describe(documents iter.Seq2[Document, error]) (string, error) {
	var out strings.Builder
	var walk func(Node)
	walk = func(n Node) {
		target := n.Target()
		tag := target.ShortTag()
		if !slices.Contains(tags, tag) {
			tag = "!other"
		}
		fmt.Fprintf(&out, "(%d %s %q", target.Kind, tag, target.Value)
		if target.Kind != yaml.ScalarNode || target.Value != "" { // a gap has no line of its own
			fmt.Fprint(&out, " on ", target.Line)
		}
		for child := range n.Children() {
			walk(child)
		}
		out.WriteString(")")
	}
	for document, err := range documents {
		if err != nil {
			return "", err
		}
		walk(document.Root)
	}
	return out.String(), nil
}

// checkOutline fails unless what the library accepts has the same outline.
func checkOutline(t *testing.T, source string) {
	text, err := Decode([]byte(source))
	if err != nil {
		return
	}
	got, err := describe(outlinedDocuments(text))
	want, refusal := describe(libraryDocuments(text))
	if refusal == nil && got != want {
		t.Errorf("%q:\n got %s, %v\nwant %s", text, got, err, want)
	}
}

var outlineSeeds = []string{
	"a:\n  b: |\n  c: >\n   d\n  e:\n  - |1\n    f\n  - g\n",
	"a:\n  b: [c, 'd''e', \"f\\n\", {g: h, i}, j: k]\n  l:\n  - m\n  -\n  - - n\n    - o: p\n",
	"%YAML 1.1\n%TAG !e! tag:yaml.org,2002:\n--- !e!map\n? a\n: !!binary YQ==\n<<: &x {b: !<tag:yaml.org,2002:int> 1}\nc: *x\n...\n---\n",
	"a: |+\n\n  b\n   c\n\nd: >2-\n   e\n  f # g\n# h\ni: j\n  k\n\n  l # m\n\t# n\n",
	"{\"a\":1,\t\"b\":[true, null,\n~], ? c : d}",
}

func FuzzOutline(f *testing.F) {
	for _, seed := range outlineSeeds {
		f.Add(seed)
	}
	f.Fuzz(checkOutline)
}

func TestOutlineOfShuffledSyntax(t *testing.T) {
	pieces := strings.Split("a|b|é|1|~|<<| | |  |\t|\n|\n|\n |\n  |\n    |\u2028|\u0085|: |: |:|- |- |-|? |,|, |[|]|{|}|'|\"|\\|\\n|#| #c|&x |*x|! |!!str |!t |---|...|>|>+|>1|%", "|")
	pieces = append(pieces, "|", "|-", "|2")
	const seed = 1
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 2))
	for i := 0; i < testutil.Rounds(30000) && !t.Failed(); i++ {
		text := ""
		if i%2 == 0 {
			text = outlineSeeds[random.IntN(len(outlineSeeds))]
		}
		for range 1 + random.IntN(3+i%2*12) {
			at := random.IntN(len(text) + 1)
			text = text[:at] + pieces[random.IntN(len(pieces))] + text[at:]
		}
		checkOutline(t, text)
	}
}

func TestOutlineRefusesBadSyntax(t *testing.T) {
	for _, text := range []string{
		"a: [b", "a: {b: c]", "a: 'b", "a: \"\\q\"", "a: b: c", "a: b\nc", "a:\n\tb: c", "a: b\n\tc: d", "a: *b", "a: @b", "a: |x\n b",
		"a: b\n- c", "a:\n  b: c\n d: e", "a: !b!c d", "[a,,b]", "a: \x01", "[a]\nb", strings.Repeat("[", maxDepth+1),
	} {
		_, want := describe(libraryDocuments([]byte(text)))
		if _, err := describe(outlinedDocuments([]byte(text))); err == nil || want == nil {
			t.Errorf("%.40q gives %v, and the library %v", text, err, want)
		}
	}
}

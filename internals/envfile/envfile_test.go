package envfile

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "gopkg.in/check.v1"
)

func Test(t *testing.T) { TestingT(t) }

type envSuite struct{}

var _ = Suite(&envSuite{})

// values maps the text of a valid file to the value that it gives the variable A.
var values = map[string]string{
	"A=b":                     "b",
	"A=":                      "",
	"  export \t A  =  b c  ": "b c",
	"# one\n; two\n\nA=b\n\n": "b",
	"A=first\nA=last":         "last",
	"A=b=c":                   "b=c",
	"A=b # comment":           "b",
	"A= # comment":            "",
	"A=b#c":                   "b#c",
	"A=#fff":                  "#fff",
	"A=$HOME `id`":            "$HOME `id`",
	`A=C:\new`:                `C:\new`,
	`A=it's`:                  "it's",
	`A=' b # \n "'`:           ` b # \n "`,
	`A="\"\n\t\$\\\d" # c`:    "\"\n\t$\\\\d",
	"A=\"one\nB=two\"":        "one\nB=two",
	"A=\"one \\\n two\\\n\"":  "one  two",
	"A=\"one\\\\\ntwo\"":      "one\\\ntwo",
	"A='one\\\ntwo'":          "one\\\ntwo",
	"A\u00a0=\u00a0\"b\"":     "b",
}

func (*envSuite) TestValues(c *C) {
	for text, want := range values {
		file, err := Parse("env", text)
		c.Check(err, IsNil)
		c.Check(file.Vars, DeepEquals, map[string]string{"A": want}, Commentf("%q", text))
	}
}

func (*envSuite) TestReferencesToEarlierLines(c *C) {
	for value, refers := range map[string]bool{
		`$A`: true, `${A}`: true, `"x${A}y$A"`: true, `${A:-b}`: true, `$NO/$A/bin`: true, `"\\$A"`: true,
		"\"x\n$A\"": true, `it's $A`: true,
		`'$A'`: false, `"\$A"`: false, `\${A}`: false, `$$A`: false, `$AB`: false, `$B`: false, `$LATER`: false,
		`x # $A`: false, `"x" # $A`: false, `$`: false,
	} {
		file, err := Parse("env", "# one\nA='two\nthree'\n\nexport B="+value+"\nLATER=1")
		c.Assert(err, IsNil)
		var want []Reference
		if refers {
			want = []Reference{{Line: 5, Key: "B"}}
		}
		c.Check(file.References, DeepEquals, want, Commentf("%s", value))
	}
}

// faults maps the text of an invalid file to its error, which must not show the secret in the text.
var faults = map[string]string{
	"s3cret":                   `env:1: the line has no "=".*`,
	"A=1\n\n# x\nB: s3cret":    `env:4: the line has no "=".*`,
	"A='1\n2'\nexport s3cret":  `env:3: the line has no "=".*`,
	"=s3cret":                  `env:1: the name before "=" .*`,
	"1A=s3cret":                `env:1: the name before "=" .*`,
	"set A=s3cret":             `env:1: the name before "=" .*`,
	"A=\"s3cret\nB=2":          "env:1: the value's quote is never closed",
	`A="s3cret\"`:              "env:1: the value's quote is never closed",
	`A="s3"cret`:               "env:1: text follows the value's closing quote",
	"A=\u201cs3cret\u201d":     "env:1: the value begins with a typographic quote.*",
	"A=s3cret \\\n  continued": `env:2: the line has no "=".*`,
}

func (*envSuite) TestFaultsGiveTheLineAndNoText(c *C) {
	for text, want := range faults {
		_, err := Parse("env", text)
		c.Assert(err, ErrorMatches, want, Commentf("%q", text))
		c.Check(err, Not(ErrorMatches), ".*cret.*")
	}
}

func (*envSuite) TestRead(c *C) {
	path := filepath.Join(c.MkDir(), "env")
	c.Assert(os.WriteFile(path, []byte("\xff\xfeA\x00=\x00\xe9\x00\r\x00\n\x00"), 0o600), IsNil)
	file, err := Read(path)
	c.Check(err, IsNil)
	c.Check(file.Vars, DeepEquals, map[string]string{"A": "é"})

	c.Assert(os.Truncate(path, MaxSize+1), IsNil)
	_, err = Read(path)
	c.Check(err, ErrorMatches, ".*/env: larger than the limit of 1 MiB")
}

// FuzzParse checks that each error is one of the fixed messages that the table of faults produces, and so
// quotes nothing from the file. It also checks that parsed variables survive being written back and parsed
// again.
func FuzzParse(f *testing.F) {
	sentences := make(map[string]bool)
	position := regexp.MustCompile(`^env:\d+: `)
	for text := range faults {
		f.Add(text)
		_, err := Parse("env", text)
		sentences[position.ReplaceAllString(err.Error(), "")] = true
	}
	for text := range values {
		f.Add(text)
	}
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse("env", text)
		if err != nil {
			if !position.MatchString(err.Error()) || !sentences[position.ReplaceAllString(err.Error(), "")] {
				t.Fatalf("unknown error: %v", err)
			}
			return
		}
		var written strings.Builder
		for key, value := range file.Vars {
			written.WriteString(key + `="` + escape.Replace(value) + "\"\n")
		}
		if again, err := Parse("env", written.String()); err != nil || !maps.Equal(again.Vars, file.Vars) {
			t.Fatalf("%q came back as %q, %v", file.Vars, again.Vars, err)
		}
	})
}
